/* Counts values in buckets that are at most an eighth wide. One thread adds; any may read. */
#pragma once

#include "core/base/base.h"

enum { HISTOGRAM_STEP_BITS = 3, HISTOGRAM_BUCKETS = 62 << HISTOGRAM_STEP_BITS };

struct histogram {
    uint64_t max;
    uint64_t counts[HISTOGRAM_BUCKETS];
} CACHE_ALIGNED;

void histogram_add(struct histogram *histogram, uint64_t value, uint64_t times);
void histogram_merge(struct histogram *into, const struct histogram *from);
/* A value that at least that share (0 to 1) do not exceed; 0 if there are none. */
uint64_t histogram_quantile(const struct histogram *histogram, double share);
/* How many values are below 2 to the power of `bits`, which is at least HISTOGRAM_STEP_BITS. */
uint64_t histogram_count_below(const struct histogram *histogram, unsigned bits);
uint64_t histogram_count(const struct histogram *histogram);
/* An estimate, from the middles of the buckets. */
double histogram_sum(const struct histogram *histogram);
/* From any thread; what is added meanwhile may survive. */
void histogram_reset(struct histogram *histogram);
