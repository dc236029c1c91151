/* A log-linear histogram, whose buckets are at most an eighth of their value wide. One thread adds
 * values, and any thread may read. */
#pragma once

#include "core/base/base.h"

enum { HISTOGRAM_STEP_BITS = 3, HISTOGRAM_BUCKETS = 62 << HISTOGRAM_STEP_BITS };

struct histogram {
    uint64_t max;
    uint64_t counts[HISTOGRAM_BUCKETS];
} CACHE_ALIGNED;

void histogram_add(struct histogram *histogram, uint64_t value, uint64_t times);
void histogram_merge(struct histogram *into, const struct histogram *from);
/* Returns a value that at least `share` (0 to 1) of the values do not exceed, or 0 if the histogram
 * is empty. */
uint64_t histogram_quantile(const struct histogram *histogram, double share);
/* How many values are below 2 to the power of `bits`, which is at least HISTOGRAM_STEP_BITS. */
uint64_t histogram_count_below(const struct histogram *histogram, unsigned bits);
uint64_t histogram_count(const struct histogram *histogram);
/* Estimates the sum of the values from the midpoints of the buckets. */
double histogram_sum(const struct histogram *histogram);
/* Any thread may call this. Values that are added meanwhile may survive the reset. */
void histogram_reset(struct histogram *histogram);
