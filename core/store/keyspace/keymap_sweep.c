#include "core/store/keyspace/keymap_sweep.h"

#include "core/store/keyspace/bucket.h"

enum { BUCKETS_MAX = 8 * KEYMAP_SWEEP_PASSES, PREFETCH_BUCKETS = 8 };

static unsigned slots_of_pass(const struct bucket *bucket, uint64_t angle)
{
    uint16_t mask = (KEYMAP_SWEEP_PASSES - 1) << PLACE_HIGH_BITS;
    uint16_t pass = (uint16_t)(angle / KEYMAP_END << PLACE_HIGH_BITS);
    return bucket_match_bits(bucket, pass & mask, mask) & bucket_occupied(bucket);
}

size_t keymap_sweep(const struct keymap *table, uint64_t *angle, uint64_t until,
                    struct item *items[static KEYMAP_SWEEP_ITEMS_MAX])
{
    if (table->count == 0) {
        *angle = until;
        return 0;
    }
    struct directory *directory = table->directory;
    size_t count = 0;
    for (int i = 0; i < BUCKETS_MAX && (int64_t)(until - *angle) > 0 &&
                    count + BUCKET_SLOTS <= KEYMAP_SWEEP_ITEMS_MAX;
         i++) {
        struct probe probe = probe_home(directory, (uint32_t)*angle);
        const struct bucket *bucket = probe_bucket(probe, 0);
        __builtin_prefetch(probe_bucket(probe, PREFETCH_BUCKETS));
        for (unsigned slots = slots_of_pass(bucket, *angle); slots; slots &= slots - 1)
            __builtin_prefetch(items[count++] = bucket_item(bucket, first_slot(slots)));
        unsigned depth = directory->segments[top_bits((uint32_t)*angle, directory->depth)].depth;
        *angle = (*angle | (KEYMAP_END - 1) >> (depth + directory->bucket_bits)) + 1;
        if (*angle % KEYMAP_LAP == 0)
            break; /* a small table's items would come a second time */
    }
    return count;
}
