#include "core/runtime/stats/histogram.h"

enum { STEPS = 1 << HISTOGRAM_STEP_BITS };

static unsigned bucket_of(uint64_t value)
{
    unsigned shift = 63 - HISTOGRAM_STEP_BITS - (unsigned)__builtin_clzll(value | STEPS);
    return shift * STEPS + (unsigned)(value >> shift);
}

static uint64_t highest_in(unsigned bucket)
{
    if (bucket < STEPS)
        return bucket;
    return ((uint64_t)(bucket % STEPS + STEPS + 1) << (bucket / STEPS - 1)) - 1;
}

void histogram_add(struct histogram *histogram, uint64_t value, uint64_t times)
{
    uint64_t *count = &histogram->counts[bucket_of(value)];
    STORE_RELAXED(*count, LOAD_RELAXED(*count) + times);
    if (value > LOAD_RELAXED(histogram->max))
        STORE_RELAXED(histogram->max, value);
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
    uint64_t max = LOAD_RELAXED(from->max);
    into->max = MAX(into->max, max);
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        into->counts[i] += LOAD_RELAXED(from->counts[i]);
}

static uint64_t count_before(const struct histogram *histogram, unsigned bucket)
{
    uint64_t count = 0;
    for (unsigned i = 0; i < bucket; i++)
        count += histogram->counts[i];
    return count;
}

uint64_t histogram_count_below(const struct histogram *histogram, unsigned bits)
{
    return count_before(histogram, bucket_of(1ULL << bits));
}

uint64_t histogram_count(const struct histogram *histogram)
{
    return count_before(histogram, HISTOGRAM_BUCKETS);
}

double histogram_sum(const struct histogram *histogram)
{
    double sum = 0;
    for (unsigned i = 1; i < HISTOGRAM_BUCKETS; i++)
        sum += (double)histogram->counts[i] *
               ((double)highest_in(i - 1) + 1 + (double)highest_in(i)) / 2;
    return sum;
}

uint64_t histogram_quantile(const struct histogram *histogram, double share)
{
    uint64_t total = histogram_count(histogram), seen = 0;
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        seen += histogram->counts[i];
        if (seen > 0 && (double)seen >= share * (double)total)
            return MIN(highest_in(i), histogram->max);
    }
    return 0;
}

void histogram_reset(struct histogram *histogram)
{
    STORE_RELAXED(histogram->max, 0);
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        STORE_RELAXED(histogram->counts[i], 0);
}
