/* Upkeep: work that every core does for itself, in slices between requests. Tasks take idle time
 * first, and under load share a fixed part of the core.
 *
 *     static uint64_t sweep(void)
 *     {
 *         while (there is work) {
 *             do a few microseconds of it;
 *             if (slice_is_over())
 *                 return TASK_AGAIN;
 *         }
 *         return NEVER_NS;
 *     }
 *     TASK(sweeper, sweep)
 */
#pragma once

#include "core/base/base.h"

enum {
    TASK_AGAIN = 0,
    TASK_RETRY_NS = 50000, /* a fair wait for a lock that was busy */
};

struct task {
    /* Runs once at the start, and returns when it wants to run next, on the monotonic clock. It
     * only ever tries for a shard's lock, and holds none when it returns. */
    uint64_t (*run)(void);
    unsigned index;
};

void task_register(struct task *task);

#define TASK(variable, function)                                                                   \
    static struct task variable = {function};                                                      \
    AT_LOAD(register_##variable)                                                                   \
    {                                                                                              \
        task_register(&(variable));                                                                \
    }

/* From any thread: has the task run soon on that core. */
void task_wake(const struct task *task, unsigned core);
void task_wake_everywhere(const struct task *task);

/* Reads the clock. */
bool slice_is_over(void);
/* The same with the longest slice that is ever allowed, for work that requests have run up and
 * that must keep pace with them. */
bool longest_slice_is_over(void);

/* For the worker. Returns when a task is next due. */
uint64_t tasks_run(bool idle);
void tasks_start(void);
bool tasks_were_woken(void);
