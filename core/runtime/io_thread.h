/* A background I/O thread: a helper thread that sleeps until it is woken, and then does blocking
 * work in a core's place. Its owner keeps the queue of requests. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/condvar.h"

struct io_thread {
    const char *name;
    /* Does one piece of the waiting work. Returns how many nanoseconds to sleep unless the thread
     * is woken: 0 if there may be more work, and NEVER_NS if there is none. */
    uint64_t (*serve)(void);

    /* The rest is private. */
    struct condvar condvar;
    pthread_t thread;
    bool is_running, is_stopping;
};

#define IO_THREAD(variable, ...)                                                                   \
    static struct io_thread variable = {__VA_ARGS__, .condvar = CONDVAR_INITIALIZER};

/* Does nothing if the thread is running already. */
MUST_CHECK bool io_thread_start(struct io_thread *io_thread, struct buffer *error);
/* Any thread may call this. */
void io_thread_wake(struct io_thread *io_thread);
/* Returns once `serve` has asked to sleep and the thread has ended. It also accepts a thread that
 * was never started. */
void io_thread_stop(struct io_thread *io_thread);
