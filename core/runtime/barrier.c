#include "core/runtime/barrier.h"

uint64_t barrier_begin(struct barrier *barrier, enum task_id answerer)
{
    uint64_t number = __atomic_add_fetch(&barrier->last_begun, 1, __ATOMIC_ACQ_REL);
    task_wake_everywhere(answerer);
    return number;
}

void barrier_pass(struct barrier *barrier, void (*duty)(void))
{
    uint64_t number = LOAD_ACQUIRE(barrier->last_begun);
    if (duty && number != barrier->last_answered[core_index()])
        duty();
    STORE_RELEASE(barrier->last_answered[core_index()], number);
}

bool barrier_is_passed(const struct barrier *barrier, uint64_t number)
{
    for (unsigned core = 0; core < core_count; core++)
        if (LOAD_ACQUIRE(barrier->last_answered[core]) < number)
            return false;
    return true;
}

static struct barrier plain_barrier;

static uint64_t answer(void)
{
    barrier_pass(&plain_barrier, NULL);
    return NEVER_NS;
}
TASK(TASK_BARRIER, .run = answer)

uint64_t core_barrier_begin(void)
{
    return barrier_begin(&plain_barrier, TASK_BARRIER);
}

bool core_barrier_is_passed(uint64_t number)
{
    return barrier_is_passed(&plain_barrier, number);
}
