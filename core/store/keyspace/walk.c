#include "core/store/keyspace/walk.h"

#include "core/runtime/core.h"
#include "core/runtime/task.h"
#include "core/store/keyspace/lockset.h"
#include "core/store/keyspace/value_type.h"

enum { BUCKETS_PER_STEP = 4 };

static struct shard *shard_in_hand(const struct key_walk *walk)
{
    return &shards[core_index() * SHARDS_PER_CORE + walk->shards_left - 1];
}

static void visit_item(struct item *item, void *context)
{
    const struct key_walk *walk = context;
    struct key key;
    key_of_item(&key, shard_in_hand(walk), walk->db, item);
    if (!item_is_expired(item, this_core.unix_ms))
        walk->visit(&key);
}

static bool step(struct key_walk *walk)
{
    struct shard *shard = shard_in_hand(walk);
    if (!change_listeners_have_room() || !shard_try_lock(shard))
        return false;
    const struct partition *partition = shard_partition(shard, walk->db);
    for (int i = 0; i < BUCKETS_PER_STEP && walk->cursor < KEYMAP_END; i++)
        walk->cursor =
            partition ? keymap_scan(&partition->table, walk->cursor, visit_item, walk) : KEYMAP_END;
    shard_unlock(shard);
    if (walk->cursor < KEYMAP_END)
        return true;
    walk->cursor = 0;
    if (++walk->db >= LOAD_RELAXED(databases_used)) {
        walk->db = 0;
        STORE_RELEASE(walk->shards_left, walk->shards_left - 1);
    }
    return true;
}

uint64_t key_walk_continue(struct key_walk *walk)
{
    while (LOAD_ACQUIRE(walk->shards_left)) {
        if (!step(walk))
            return this_core.now_ns + TASK_RETRY_NS;
        if (slice_is_over())
            return TASK_AGAIN;
    }
    return NEVER_NS;
}
