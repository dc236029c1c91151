#include "core/store/keyspace/keymap_sweep.h"

#include "core/store/keyspace/bucket.h"

enum { BUCKETS_MAX = 8 * KEYMAP_SWEEP_PASSES, PREFETCH_BUCKETS = 8 };

static unsigned slots_of_pass(const struct bucket *bucket, unsigned passes, uint64_t position)
{
    uint16_t mask = (uint16_t)((passes - 1) << PLACE_HIGH_BITS);
    uint16_t pass = (uint16_t)(position / KEYMAP_END << PLACE_HIGH_BITS);
    return bucket_match_bits(bucket, pass & mask, mask) & bucket_occupied(bucket);
}

size_t keymap_sweep(const struct keymap *table, unsigned passes, uint64_t *position, uint64_t until,
                    struct item *items[static KEYMAP_SWEEP_ITEMS_MAX])
{
    if (table->count == 0) {
        *position = until;
        return 0;
    }
    struct directory *directory = table->directory;
    size_t count = 0;
    for (int i = 0; i < BUCKETS_MAX && (int64_t)(until - *position) > 0 &&
                    count + BUCKET_SLOTS <= KEYMAP_SWEEP_ITEMS_MAX;
         i++) {
        struct probe probe = probe_home(directory, (uint32_t)*position);
        const struct bucket *bucket = probe_bucket(probe, 0);
        __builtin_prefetch(probe_bucket(probe, PREFETCH_BUCKETS));
        for (unsigned slots = slots_of_pass(bucket, passes, *position); slots; slots &= slots - 1)
            __builtin_prefetch(items[count++] = bucket_item(bucket, first_slot(slots)));
        unsigned depth = directory->segments[top_bits((uint32_t)*position, directory->depth)].depth;
        *position = (*position | (KEYMAP_END - 1) >> (depth + directory->bucket_bits)) + 1;
        if ((*position & (passes * KEYMAP_END - 1)) == 0)
            break; /* otherwise a small table's items would be returned twice */
    }
    return count;
}
