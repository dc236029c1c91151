#include "core/keyspace/survey.h"

#include "core/worker/core.h"
#include "core/worker/task.h"

static struct {
    struct key_walk walk;
} CACHE_ALIGNED cores[CORES_MAX];

static uint64_t go_on(void)
{
    return key_walk_go_on(&cores[this_core.index].walk);
}
TASK(surveyor, go_on)

void survey_start(key_walk_visitor *visit)
{
    for (unsigned core = 0; core < core_count; core++) {
        cores[core].walk.visit = visit;
        STORE_RELEASE(cores[core].walk.shards_left, SHARDS_PER_CORE);
    }
    task_wake_everywhere(&surveyor);
}

unsigned survey_progress(void)
{
    unsigned done = shard_count;
    for (unsigned core = 0; core < core_count; core++)
        done -= LOAD_ACQUIRE(cores[core].walk.shards_left);
    return 100 * done / shard_count;
}
