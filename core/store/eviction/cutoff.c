#include "core/store/eviction/cutoff.h"

#include "core/store/eviction/recency.h"

enum {
    SAMPLE_KEYS = 256,
    SAMPLE_CYCLES = 3, /* in a small keyspace, a histogram covers this many cycles of the hand */
    SAMPLE_STEPS = 32, /* each step is in one shard, whose keys may be alike */
    OLDEST_SHARE = 8,
    /* The cutoff's own generation may hold most of the keys. Evicting all that the hand passes
     * would empty the table behind it and crowd the table ahead, so at most one in four is evicted.
     */
    VISITS_PER_EVICTION_MIN = 4,
    CREDIT_MAX = 8 * VISITS_PER_EVICTION_MIN,
};

static _Thread_local struct {
    uint64_t first_kept; /* the generation after the cutoff, or 0 if there is no cutoff yet */
    int credit;          /* visits that no eviction has used up */
    unsigned evictions;  /* in this step */
    unsigned steps, visits, counts[STAMP_COUNT];
    /* The stamps' generations when the histogram was begun. A stamp may be reused meanwhile, and
     * the keys that had it before must not count as recent. */
    uint64_t generations[STAMP_COUNT];
} own;

bool cutoff_selects(unsigned stamp)
{
    own.visits++;
    own.counts[stamp]++;
    own.credit++;
    uint64_t generation = LOAD_RELAXED(stamps.generations[stamp]);
    if (generation >= own.first_kept ||
        (generation + 1 == own.first_kept && own.credit < VISITS_PER_EVICTION_MIN))
        return false;
    own.credit -= VISITS_PER_EVICTION_MIN;
    own.evictions++;
    return true;
}

OUT_OF_LINE static void choose_cutoff(void)
{
    for (unsigned older = 0; older * OLDEST_SHARE < own.visits;) {
        unsigned oldest = 0;
        uint64_t generation = UINT64_MAX;
        for (unsigned stamp = 0; stamp < STAMP_COUNT; stamp++)
            if (own.counts[stamp] && own.generations[stamp] < generation)
                generation = own.generations[oldest = stamp];
        older += own.counts[oldest];
        own.counts[oldest] = 0;
        own.first_kept = generation + 1;
    }
    own.steps = own.visits = 0;
    memset(own.counts, 0, sizeof own.counts);
    for (unsigned stamp = 0; stamp < STAMP_COUNT; stamp++)
        own.generations[stamp] = LOAD_RELAXED(stamps.generations[stamp]);
}

void cutoff_finish_step(uint64_t candidates)
{
    own.credit = MAX(MIN(own.credit, CREDIT_MAX), -CREDIT_MAX);
    if (own.evictions)
        recency_note_evictions(own.evictions, candidates, own.first_kept - 1);
    own.evictions = 0;
    if (++own.steps >= SAMPLE_STEPS && own.visits >= MIN(SAMPLE_CYCLES * candidates, SAMPLE_KEYS))
        choose_cutoff();
}

void cutoff_reset(void)
{
    own = (typeof(own)){0};
}
