/* A clerk: a thread that sleeps until it is woken, and then waits for the disk in a core's place.
 * Its owner keeps the requests. Start and stop it with the owner's module. */
#pragma once

#include "core/base/bell.h"
#include "core/base/buffer.h"

struct clerk {
    const char *name; /* of the thread */
    /* Does one piece of the work that waits. False if there was none. */
    bool (*serve)(void);
    struct bell bell;

    /* The rest is this module's to change. */
    pthread_t thread;
    bool is_running, is_stopping;
};

#define CLERK(variable, name, serve) static struct clerk variable = {name, serve, BELL_INITIALIZER};

MUST_CHECK bool clerk_start(struct clerk *clerk, struct buffer *error);
/* From any thread. */
void clerk_wake(struct clerk *clerk);
/* Returns once all that waits is served. Takes one that was never started, too. */
void clerk_stop(struct clerk *clerk);
