#include "core/keyspace/survey.h"

#include "core/keyspace/lockset.h"
#include "core/keyspace/value_type.h"
#include "core/worker/core.h"
#include "core/worker/task.h"

enum { BUCKETS_PER_STEP = 8 };

static survey_visitor *visitor;

static struct walk {
    unsigned shards_left;
    unsigned db;
    uint64_t cursor;
} CACHE_ALIGNED walks[CORES_MAX];

static struct shard *shard_in_hand(const struct walk *walk)
{
    return &shards[this_core.index * SHARDS_PER_CORE + walk->shards_left - 1];
}

static void visit_item(struct item *item, void *context)
{
    const struct walk *walk = context;
    struct key key;
    key_of_item(&key, shard_in_hand(walk), walk->db, item);
    if (!item_is_dead(item, this_core.unix_ms))
        visitor(&key);
}

static bool step(struct walk *walk)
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

static uint64_t walk_own_shards(void)
{
    struct walk *walk = &walks[this_core.index];
    while (LOAD_ACQUIRE(walk->shards_left)) {
        if (!step(walk))
            return this_core.now_ns + TASK_RETRY_NS;
        if (slice_is_over())
            return TASK_AGAIN;
    }
    return NEVER_NS;
}
TASK(surveyor, walk_own_shards)

void survey_start(survey_visitor *visit)
{
    visitor = visit;
    for (unsigned core = 0; core < core_count; core++)
        STORE_RELEASE(walks[core].shards_left, SHARDS_PER_CORE);
    task_wake_everywhere(&surveyor);
}

unsigned survey_progress(void)
{
    unsigned done = shard_count;
    for (unsigned core = 0; core < core_count; core++)
        done -= LOAD_ACQUIRE(walks[core].shards_left);
    return 100 * done / shard_count;
}
