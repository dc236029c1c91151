/* A second stack for one thread. A function that runs on it can be suspended at any depth and
 * resumed later; a switch saves six registers and makes no system call. One that is never suspended
 * costs little more than a call. All zero is a fiber that has no stack yet. */
#pragma once

#include "core/base/base.h"

struct fiber {
    char *stack;
    void *saved,
        *home; /* stack pointers: its own while suspended, and the thread's while it runs */
    void (*function)(void);
    /* For the sanitizers. */
    const void *home_bottom;
    size_t home_size;
    void *own_context, *home_context;
};

MUST_CHECK bool fiber_open(struct fiber *fiber);
void fiber_close(struct fiber *fiber);

/* Both return when the function has returned or has suspended itself. */
void fiber_start(struct fiber *fiber, void (*function)(void));
void fiber_resume(struct fiber *fiber);
/* From the function. */
void fiber_suspend(struct fiber *fiber);
