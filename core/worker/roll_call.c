#include "core/worker/roll_call.h"

uint64_t roll_begin(struct roll *roll, const struct task *answerer)
{
    uint64_t number = __atomic_add_fetch(&roll->last_begun, 1, __ATOMIC_ACQ_REL);
    task_wake_everywhere(answerer);
    return number;
}

void roll_answer(struct roll *roll, void (*duty)(void))
{
    uint64_t number = LOAD_ACQUIRE(roll->last_begun);
    if (duty && number != roll->last_answered[this_core.index])
        duty();
    STORE_RELEASE(roll->last_answered[this_core.index], number);
}

bool roll_is_answered(const struct roll *roll, uint64_t number)
{
    for (unsigned core = 0; core < core_count; core++)
        if (LOAD_ACQUIRE(roll->last_answered[core]) < number)
            return false;
    return true;
}

static struct roll plain_roll;

static uint64_t answer(void)
{
    roll_answer(&plain_roll, NULL);
    return NEVER_NS;
}
TASK(plain_answerer, answer)

uint64_t roll_call_begin(void)
{
    return roll_begin(&plain_roll, &plain_answerer);
}

bool roll_call_is_answered(uint64_t number)
{
    return roll_is_answered(&plain_roll, number);
}
