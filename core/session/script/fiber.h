/* A fiber is a second stack for one thread. A function that runs on it can be suspended at any
 * depth and resumed later. A switch saves six registers and makes no system call, and a function
 * that is never suspended costs little more than a plain call. A zeroed fiber has no stack yet. */
#pragma once

#include "core/base/base.h"

struct fiber {
    char *stack;
    void *saved,
        *home; /* stack pointers: the suspended fiber's, and the thread's while the fiber runs */
    void (*function)(void);
    /* Only the sanitizers use these fields. */
    const void *home_bottom;
    size_t home_size;
    void *own_context, *home_context;
};

MUST_CHECK bool fiber_open(struct fiber *fiber);
void fiber_close(struct fiber *fiber);

/* Both calls return when the fiber's function has returned or has suspended itself. */
void fiber_start(struct fiber *fiber, void (*function)(void));
void fiber_resume(struct fiber *fiber);
/* Returns control to the caller of fiber_start or fiber_resume. Only the fiber may call this. */
void fiber_suspend(struct fiber *fiber);
