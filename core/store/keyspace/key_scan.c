#include "core/store/keyspace/key_scan.h"

#include "core/runtime/core.h"

static _Thread_local struct key_scan *in_hand;

static void visit_key(struct key *key)
{
    in_hand->visit(key, in_hand->context);
}

static uint64_t go_on(struct core_job *core_job)
{
    in_hand = CONTAINER_OF(core_job, struct key_scan, core_job);
    return key_walk_continue(&in_hand->cores[core_index()].walk);
}

void key_scan_start(struct key_scan *key_scan, key_scan_visitor *visit, void *context)
{
    *key_scan = (struct key_scan){.core_job.step = go_on, .visit = visit, .context = context};
    for (unsigned core = 0; core < core_count; core++)
        key_scan->cores[core].walk =
            (struct key_walk){.visit = visit_key, .shards_left = SHARDS_PER_CORE};
    core_job_start(&key_scan->core_job);
}

int key_scan_percent(const struct key_scan *key_scan)
{
    unsigned done = shard_count;
    for (unsigned core = 0; core < core_count; core++)
        done -= LOAD_RELAXED(key_scan->cores[core].walk.shards_left);
    return (int)(100 * done / shard_count);
}
