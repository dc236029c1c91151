/* A roll call, which each core answers between requests. Once all have, every request that is under
 * way or yet to come has passed the gates as they were set before it began; but a script that
 * outlasts its turn may still hold its locks. Any thread may call these. */
#pragma once

#include "core/runtime/core.h"
#include "core/runtime/task.h"

/* Returns its number. */
uint64_t core_barrier_begin(void);
bool core_barrier_is_passed(uint64_t number);

/* The same, for a module that has each core do something before it answers. */
struct barrier {
    uint64_t last_begun, last_answered[CORES_MAX];
};

/* Wakes that task everywhere, which is to call barrier_pass. */
uint64_t barrier_begin(struct barrier *barrier, enum task_id answerer);
/* On a core: if it owes an answer, does the duty, which may be NULL, and gives it. */
void barrier_pass(struct barrier *barrier, void (*duty)(void));
bool barrier_is_passed(const struct barrier *barrier, uint64_t number);
