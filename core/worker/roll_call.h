/* A roll call, which each core answers between requests. Once all have, every request that is under
 * way or yet to come has passed the gates as they were set before it began; but a script that
 * outlasts its turn may still hold its locks. Any thread may call these. */
#pragma once

#include "core/worker/core.h"
#include "core/worker/task.h"

/* Returns its number. */
uint64_t roll_call_begin(void);
bool roll_call_is_answered(uint64_t number);

/* The same, for a module that has each core do something before it answers. */
struct roll {
    uint64_t last_begun, last_answered[CORES_MAX];
};

/* Wakes that task everywhere, which is to call roll_answer. */
uint64_t roll_begin(struct roll *roll, const struct task *answerer);
/* On a core: if it owes an answer, does the duty, which may be NULL, and gives it. */
void roll_answer(struct roll *roll, void (*duty)(void));
bool roll_is_answered(const struct roll *roll, uint64_t number);
