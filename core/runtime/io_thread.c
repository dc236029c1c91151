#include "core/runtime/io_thread.h"

#include "core/runtime/core.h"
#include "core/runtime/thread.h"

#define LONGEST_SLEEP_NS (3600 * NS_PER_S)

static void *run_thread(void *argument)
{
    struct io_thread *io_thread = argument;
    for (;;) {
        bool is_last = LOAD_ACQUIRE(io_thread->is_stopping);
        uint64_t sleep_ns = io_thread->serve();
        if (sleep_ns == 0)
            continue;
        if (is_last)
            return NULL;
        condvar_wait(&io_thread->condvar, MIN(sleep_ns, LONGEST_SLEEP_NS));
    }
}

bool io_thread_start(struct io_thread *io_thread, struct buffer *error)
{
    if (!io_thread->is_running) {
        io_thread->is_stopping = false;
        io_thread->is_running =
            thread_start(&io_thread->thread, io_thread->name, run_thread, io_thread, error);
    }
    return io_thread->is_running;
}

void io_thread_wake(struct io_thread *io_thread)
{
    condvar_signal(&io_thread->condvar);
}

void io_thread_stop(struct io_thread *io_thread)
{
    assert(!on_core());
    STORE_RELEASE(io_thread->is_stopping, true);
    io_thread_wake(io_thread);
    if (io_thread->is_running)
        pthread_join(io_thread->thread, NULL);
    io_thread->is_running = false;
}
