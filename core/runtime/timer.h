/* Timers on the monotonic clock. A timer belongs to the core that sets it, fires there with no
 * shard locked, and allocates nothing. A zeroed timer with `fire` set is stopped. */
#pragma once

#include <bsd/sys/tree.h>

#include "core/base/base.h"

struct timer {
    void (*fire)(struct timer *timer);
    uint64_t due_ns; /* 0 while stopped */
    RB_ENTRY(timer) node;
};

/* Starts the timer, or moves it if it is already running. */
void timer_set(struct timer *timer, uint64_t due_ns);
void timer_stop(struct timer *timer);

/* The core's loop calls this to fire a bounded number of the timers that are due. */
void timers_fire(uint64_t now_ns);
uint64_t timers_next_due_ns(void);
