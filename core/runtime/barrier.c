#include "core/runtime/barrier.h"

uint64_t barrier_begin(struct barrier *barrier, enum task_id task)
{
    uint64_t number = __atomic_add_fetch(&barrier->last_begun, 1, __ATOMIC_ACQ_REL);
    task_wake_everywhere(task);
    return number;
}

void barrier_pass(struct barrier *barrier, void (*action)(void))
{
    uint64_t number = LOAD_ACQUIRE(barrier->last_begun);
    if (action && number != barrier->last_passed[core_index()])
        action();
    STORE_RELEASE(barrier->last_passed[core_index()], number);
}

bool barrier_is_passed(const struct barrier *barrier, uint64_t number)
{
    for (unsigned core = 0; core < core_count; core++)
        if (LOAD_ACQUIRE(barrier->last_passed[core]) < number)
            return false;
    return true;
}

static struct barrier plain_barrier;

static uint64_t pass_plain_barrier(void)
{
    barrier_pass(&plain_barrier, NULL);
    return NEVER_NS;
}
TASK(TASK_BARRIER, .run = pass_plain_barrier)

uint64_t core_barrier_begin(void)
{
    return barrier_begin(&plain_barrier, TASK_BARRIER);
}

bool core_barrier_is_passed(uint64_t number)
{
    return barrier_is_passed(&plain_barrier, number);
}
