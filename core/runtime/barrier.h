/* A cross-core barrier, which each core passes between requests. Once all cores have passed it,
 * every running or future request has gone through the gates as they were set before the barrier
 * began. A script that outlasts its loop iteration may still hold its locks. Any thread may begin a
 * barrier and poll it. */
#pragma once

#include "core/runtime/core.h"
#include "core/runtime/task.h"

/* Begins a barrier, and returns its number for core_barrier_is_passed. */
uint64_t core_barrier_begin(void);
bool core_barrier_is_passed(uint64_t number);

/* A barrier of a module's own, for when each core must do something before it passes. */
struct barrier {
    uint64_t last_begun, last_passed[CORES_MAX];
};

/* Begins a barrier and wakes the task on every core. The task must call barrier_pass. */
uint64_t barrier_begin(struct barrier *barrier, enum task_id task);
/* Passes the barrier on the calling core. If one has begun since the core last passed, it first
 * runs `action`, which may be NULL. */
void barrier_pass(struct barrier *barrier, void (*action)(void));
bool barrier_is_passed(const struct barrier *barrier, uint64_t number);
