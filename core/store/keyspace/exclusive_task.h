/* Tasks that need the whole keyspace to themselves for a moment, such as the start of a snapshot.
 *
 *     EXCLUSIVE_TASK(TASK_SNAPSHOT_BEGIN, begin_snapshot)
 *     ...
 *     exclusive_task_wake(TASK_SNAPSHOT_BEGIN);
 *
 * The function runs on core 0 with every shard locked, at least once after each wake-up. It returns
 * when to run again, as any task does. */
#pragma once

#include "core/runtime/task.h"

#define EXCLUSIVE_TASK(id, function)                                                               \
    static uint64_t run_##id(void)                                                                 \
    {                                                                                              \
        return exclusive_task_run(function);                                                       \
    }                                                                                              \
    TASK(id, .run = run_##id, .is_on_demand = true)

/* Schedules an exclusive task. Any thread may call this. */
static inline void exclusive_task_wake(enum task_id id)
{
    task_wake(id, 0);
}

/* Implements EXCLUSIVE_TASK. While others hold some of the shards, it returns when to retry. */
uint64_t exclusive_task_run(uint64_t (*function)(void));
