#include "core/store/keyspace/exclusive_task.h"

#include <limits.h>

#include "core/runtime/core.h"
#include "core/runtime/module.h"
#include "core/store/keyspace/lockset.h"

/* All exclusive tasks share this set, so whichever runs next continues to acquire the locks. */
static struct lockset locks;

uint64_t exclusive_task_run(uint64_t (*function)(void))
{
    assert(core_index() == 0);
    lockset_add_all(&locks);
    if (!lockset_acquire_starved(&locks, &locks, UINT_MAX)) {
        lockset_clear(&locks);
        return lockset_keeps_shards(&locks) ? TASK_AGAIN : this_core.now_ns + TASK_RETRY_NS;
    }
    uint64_t again_ns = function();
    lockset_release(&locks);
    return again_ns;
}

static void detach(void)
{
    if (core_index() == 0) {
        lockset_give_up(&locks);
        lockset_free(&locks);
    }
}
MODULE(exclusive_tasks, .detach = detach)
