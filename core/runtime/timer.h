/* Timeouts on the monotonic clock. A timer belongs to the core that sets it, fires there with no
 * shard locked, and needs no memory beyond its own. All zero but `fire` is a stopped timer. */
#pragma once

#include <bsd/sys/tree.h>

#include "core/base/base.h"

struct timer {
    void (*fire)(struct timer *timer);
    uint64_t due_ns; /* 0 while stopped */
    RB_ENTRY(timer) node;
};

/* Replaces any earlier time. */
void timer_set(struct timer *timer, uint64_t due_ns);
void timer_stop(struct timer *timer);

/* For the worker. Fires a bounded number. */
void timers_fire(uint64_t now_ns);
uint64_t timers_next_due_ns(void);
