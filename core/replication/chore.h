/* A chore: work of one core that any thread can ask for. It is run in the same turn, where a task
 * would wait for its share of a busy core, so a stream keeps pace with the writes that fill it. */
#pragma once

#include "core/worker/mail.h"
#include "core/worker/timer.h"

/* It lives for ever. */
struct chore {
    /* Returns when to run again, as a task does. */
    uint64_t (*run)(void);
    unsigned core;

    /* The rest is this module's. */
    bool is_posted, is_running;
    struct mail mail;
    struct timer timer;
};

/* On its core, at attach and at detach. It runs once at the start. */
void chore_start(struct chore *chore, uint64_t (*run)(void));
void chore_stop(struct chore *chore);
/* From any thread. Nothing happens unless it has been started. */
void chore_wake(struct chore *chore);
