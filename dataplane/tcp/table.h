/* Finds a connection by its ports and peer.
 *
 * Chains hang from the top bits of a keyed hash, so peers cannot aim at one. The table doubles when
 * it has as many entries as buckets, and each insertion after that moves a few old chains over, so
 * there is no pause. When it is empty it returns to its first, built-in size. */
#pragma once

#include "core/base/base.h"

enum { TABLE_BITS_MIN = 12 };

struct table_entry {
    uint64_t key;
    struct table_entry *next;
};

struct table {
    uint64_t secret[2];
    struct table_entry **buckets;
    struct table_entry **old_buckets; /* half as many, while it grows; or NULL */
    size_t moved;                     /* old buckets below this one are empty for good */
    unsigned bits;
    uint32_t count;
    struct table_entry *first_buckets[1 << TABLE_BITS_MIN];
};

/* `table` starts zeroed. An empty one holds no memory. */
void table_init(struct table *table, const uint8_t secret[static 16]);
/* Without memory to grow, chains get longer. */
void table_insert(struct table *table, struct table_entry *entry);
void table_remove(struct table *table, struct table_entry *entry);

static inline uint32_t table_hash(const struct table *table, uint64_t key)
{
    unsigned __int128 product = (unsigned __int128)(key ^ table->secret[0]) * table->secret[1];
    return (uint32_t)(((uint64_t)product ^ (uint64_t)(product >> 64)) * 0x9e3779b97f4a7c15 >> 32);
}

static inline struct table_entry **table_bucket(const struct table *table, uint32_t hash)
{
    size_t index = hash >> (32 - table->bits);
    if (unlikely(table->old_buckets) && index / 2 >= table->moved)
        return &table->old_buckets[index / 2];
    return &table->buckets[index];
}

static inline struct table_entry *table_find(const struct table *table, uint64_t key)
{
    struct table_entry *entry = *table_bucket(table, table_hash(table, key));
    while (entry && entry->key != key)
        entry = entry->next;
    return entry;
}

/* The chain at `*cursor`, which starts at 0 and moves on, to 0 after the last. It is a place among
 * the hashes, so it survives growth. */
struct table_entry *table_scan(const struct table *table, uint32_t *cursor);
