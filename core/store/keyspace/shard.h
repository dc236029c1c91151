/* The keyspace's parts. Each core owns SHARDS_PER_CORE shards, and runs their timers and upkeep;
 * any core reads them, and writes under their locks (core/store/keyspace/lockset.h). A shard has a
 * partition for each database that has keys in it. */
#pragma once

#include <urcu/list.h>

#include "core/base/dict.h"
#include "core/store/expiry/wheel.h"
#include "core/store/keyspace/keymap.h"

enum { SHARDS_PER_CORE = 32, SHARDS_MAX = SHARDS_PER_CORE * CORES_MAX };

struct partition {
    struct keymap table;
    uint64_t volatile_count; /* of keys with a deadline */
    uint64_t deadline_sum_s;
    struct wheel wheel;
    /* While the wheel is being made anew from the table: since when, and how far. */
    int64_t rebuild_since_ms;
    uint64_t rebuild_cursor;
    uint64_t part_timed_count; /* of keys that have a hint only for their parts, at that time */
    uint64_t timed_hash_count; /* of keys that have a field with a deadline */
    uint64_t eviction_hand;
    uint64_t free_cursor;
    uint32_t refcount; /* the shard, and a snapshot that has yet to read it */
    uint32_t snapshot_db;
} CACHE_ALIGNED;

struct shard {
    /* Odd while the shard is locked; a reader that sees it unchanged has seen no change. */
    uint64_t sequence;
    struct lockset *holder;
#ifdef SANITIZED
    const void *holding_thread;
#endif
    uint64_t log_stamp;  /* of the last record that was made under its lock */
    struct dict watched; /* see core/store/keyspace/watcher.h */
    /* What the owner polls. They change under the lock. */
    CACHE_ALIGNED int64_t due_ms; /* no partition has hints to take until the time is past this */
    uint64_t backlog, key_count;  /* as of the last time that a metric found the shard unlocked */
    bool is_sparse;
    unsigned index;
    struct cds_list_head watched_list;
};

extern struct shard *shards;
extern unsigned shard_count;
extern int64_t database_count;
/* Databases from this one on have never had a key. It only rises. */
extern unsigned databases_used;

MUST_CHECK bool shards_open(void);
/* Once every partition is gone. */
void shards_close(void);

/* By the high half of hash_bytes; the table takes the low half. */
struct shard *shard_of(uint64_t hash);

static inline unsigned shard_owner(const struct shard *shard)
{
    return shard->index / SHARDS_PER_CORE;
}

/* The guard of a shard that the caller has locked. */
static inline struct seqlock_read shard_held(const struct shard *shard)
{
    return (struct seqlock_read){.sequence = &shard->sequence,
                                 .seen = LOAD_RELAXED(shard->sequence)};
}

/* NULL if there is none. Without the lock, it lasts for this turn. */
struct partition *shard_partition(const struct shard *shard, unsigned db);

/* These need the lock. */
MUST_CHECK struct partition *shard_need_partition(struct shard *shard, unsigned db);
/* Returns the partition that was there, with the shard's hold on it. */
struct partition *shard_exchange_partition(struct shard *shard, unsigned db,
                                           struct partition *partition);
void partition_hold(struct partition *partition);

/* From any core. The last release frees its items, in slices. */
void partition_release(struct partition *partition);
