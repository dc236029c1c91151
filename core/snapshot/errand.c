#include "core/snapshot/errand.h"

#include <pthread.h>

#include "core/keyspace/lockset.h"
#include "core/worker/core.h"
#include "core/worker/module.h"
#include "core/worker/task.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CDS_LIST_HEAD(queue);
static struct lockset locks;

static uint64_t run_errands(void);
TASK(errand_runner, run_errands)

static void enqueue(struct errand *errand, uint64_t due_ns, bool goes_first)
{
    pthread_mutex_lock(&lock);
    if (!errand->is_posted && goes_first)
        cds_list_add(&errand->in_queue, &queue);
    else if (!errand->is_posted)
        cds_list_add_tail(&errand->in_queue, &queue);
    errand->due_ns = errand->is_posted ? MIN(errand->due_ns, due_ns) : due_ns;
    errand->is_posted = true;
    pthread_mutex_unlock(&lock);
}

void errand_post(struct errand *errand)
{
    enqueue(errand, TASK_AGAIN, false);
    task_wake(&errand_runner, 0);
}

static struct errand *take_due(uint64_t *next_ns)
{
    struct errand *errand, *found = NULL;
    pthread_mutex_lock(&lock);
    cds_list_for_each_entry (errand, &queue, in_queue) {
        *next_ns = MIN(*next_ns, errand->due_ns);
        if (!found && errand->due_ns <= this_core.now_ns)
            found = errand;
    }
    if (found) {
        cds_list_del(&found->in_queue);
        found->is_posted = false;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

/* One that is gathering locks stays first, since it holds some of them already. */
static uint64_t run_errands(void)
{
    uint64_t next_ns = NEVER_NS;
    struct errand *errand = this_core.index == 0 ? take_due(&next_ns) : NULL;
    if (!errand)
        return next_ns;
    if (errand->locks_all_shards) {
        lockset_add_all(&locks);
        if (!lockset_gather(&locks, &locks)) {
            lockset_clear(&locks);
            enqueue(errand, TASK_AGAIN, true);
            return TASK_AGAIN;
        }
    }
    uint64_t again_ns = errand->run(errand);
    lockset_release(&locks);
    if (again_ns != NEVER_NS)
        enqueue(errand, again_ns, false);
    return TASK_AGAIN;
}

static void detach(void)
{
    if (this_core.index == 0) {
        lockset_give_up(&locks);
        lockset_free(&locks);
    }
}
MODULE(errand_module, .detach = detach)
