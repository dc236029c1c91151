/* Finds and removes a group of items by their hashes alone, as expiry does. Each stage is a short
 * loop over the group, so that its cache misses overlap. All need the shard's lock. */
#pragma once

#include "core/store/keyspace/keymap.h"

/* Where a hash has led: to its only match, or to no item if it has none or several. It is good
 * until the next insert, replacement or resize. */
struct keymap_lookup {
    struct item *item;
    struct bucket *bucket;
    uint32_t *segment_count;
    uint32_t slot, hash;
};

/* Two stages make a lead of each hash, in a table that is not empty. The first prefetches their
 * buckets, and the second their items. */
void keymap_batch_prefetch(const struct keymap *table, const uint32_t *hashes, size_t count,
                           struct keymap_lookup *leads);
void keymap_batch_find(const struct keymap *table, struct keymap_lookup *leads, size_t count);
/* Whether it has an item, and that has not been removed since. */
bool keymap_lookup_is_valid(const struct keymap_lookup *lead);
/* Removes the items of leads that all have one. Where several share an item, only one of them
 * is kept. Returns how many are kept. */
size_t keymap_batch_remove(struct keymap *table, struct keymap_lookup *leads, size_t count);
