#include "core/store/heap/lazy_free.h"

#include "core/base/memory.h"
#include "core/runtime/core.h"
#include "core/runtime/stats/metric.h"
#include "core/runtime/task.h"

enum { BUDGET_AT_ONCE = 8, BUDGET_PER_STEP = 128, DEBT_PER_OBJECT = 2 };

struct garbage {
    struct garbage *next;
    lazy_free_step *step;
    void *object;
};

static int64_t waiting;
static _Thread_local struct garbage *pile;
static _Thread_local size_t steps_owed; /* keeps freeing in pace with those who add */

METRIC(lazyfree_pending_objects, "memory", METRIC_GAUGE,
       "Number of large values and flushed tables that are waiting to be freed.",
       .read = lazy_free_count)
METRIC(lazyfreed_objects, "memory", METRIC_COUNTER,
       "Number of large values and flushed tables that have been freed lazily.")

static uint64_t collect(void)
{
    while (lazy_free_some())
        if (steps_owed ? longest_slice_is_over() : slice_is_over())
            return TASK_AGAIN;
    steps_owed = 0;
    return NEVER_NS;
}
TASK(TASK_LAZY_FREE, .run = collect)

static void push(struct garbage *garbage)
{
    garbage->next = pile;
    pile = garbage;
}

OUT_OF_LINE void lazy_free(lazy_free_step *step, void *object)
{
    if (step(object, BUDGET_AT_ONCE))
        return;
    struct garbage *garbage = memory_alloc(MEMORY_BUFFERS, sizeof *garbage);
    if (!garbage) {
        while (!step(object, BUDGET_PER_STEP)) {
        }
        return;
    }
    *garbage = (struct garbage){.step = step, .object = object};
    push(garbage);
    steps_owed += DEBT_PER_OBJECT;
    __atomic_fetch_add(&waiting, 1, __ATOMIC_RELAXED);
    task_wake(TASK_LAZY_FREE, core_index());
}

/* A step may add garbage of its own, so the object is off the pile meanwhile. */
bool lazy_free_some(void)
{
    struct garbage *garbage = pile;
    if (!garbage)
        return false;
    pile = garbage->next;
    steps_owed -= steps_owed > 0;
    if (!garbage->step(garbage->object, BUDGET_PER_STEP)) {
        push(garbage);
        return true;
    }
    memory_free(MEMORY_BUFFERS, garbage);
    memory_publish_counts();
    __atomic_fetch_sub(&waiting, 1, __ATOMIC_RELEASE);
    metric_add(&lazyfreed_objects, 1);
    return true;
}

int64_t lazy_free_count(void)
{
    return LOAD_ACQUIRE(waiting);
}
