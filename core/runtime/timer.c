#include "core/runtime/timer.h"

enum { FIRINGS_MAX = 256 };

static int compare(const struct timer *a, const struct timer *b)
{
    if (a->due_ns != b->due_ns)
        return a->due_ns < b->due_ns ? -1 : 1;
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

RB_HEAD(timer_tree, timer);
RB_GENERATE_INTERNAL(timer_tree, timer, node, compare, __attribute__((unused)) static) // NOLINT

static _Thread_local struct timer_tree timers;

OUT_OF_LINE void timer_stop(struct timer *timer)
{
    if (timer->due_ns)
        RB_REMOVE(timer_tree, &timers, timer);
    timer->due_ns = 0;
}

void timer_set(struct timer *timer, uint64_t due_ns)
{
    timer_stop(timer);
    timer->due_ns = MAX(due_ns, 1);
    RB_INSERT(timer_tree, &timers, timer);
}

uint64_t timers_next_due_ns(void)
{
    const struct timer *first = RB_MIN(timer_tree, &timers);
    return first ? first->due_ns : NEVER_NS;
}

void timers_fire(uint64_t now_ns)
{
    for (int i = 0; i < FIRINGS_MAX && timers_next_due_ns() <= now_ns; i++) {
        struct timer *first = RB_MIN(timer_tree, &timers);
        timer_stop(first);
        first->fire(first);
    }
}
