#include "core/worker/roll_call.h"

#include "core/worker/core.h"
#include "core/worker/task.h"

static uint64_t last_begun, last_answered[CORES_MAX];

static uint64_t answer(void)
{
    STORE_RELEASE(last_answered[this_core.index], LOAD_ACQUIRE(last_begun));
    return NEVER_NS;
}
TASK(answerer, answer)

uint64_t roll_call_begin(void)
{
    uint64_t number = __atomic_add_fetch(&last_begun, 1, __ATOMIC_ACQ_REL);
    task_wake_everywhere(&answerer);
    return number;
}

bool roll_call_is_answered(uint64_t number)
{
    for (unsigned core = 0; core < core_count; core++)
        if (LOAD_ACQUIRE(last_answered[core]) < number)
            return false;
    return true;
}
