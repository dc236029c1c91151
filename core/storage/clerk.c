#include "core/storage/clerk.h"

#define SLEEP_NS (3600 * NS_PER_S)

static void *run_thread(void *argument)
{
    struct clerk *clerk = argument;
    pthread_setname_np(pthread_self(), clerk->name);
    for (;;) {
        bool is_last = LOAD_ACQUIRE(clerk->is_stopping);
        if (clerk->serve())
            continue;
        if (is_last)
            return NULL;
        bell_wait(&clerk->bell, SLEEP_NS);
    }
}

bool clerk_start(struct clerk *clerk, struct buffer *error)
{
    clerk->is_stopping = false;
    int result = pthread_create(&clerk->thread, NULL, run_thread, clerk);
    if (result)
        buffer_printf(error, "cannot start the %s thread: %s", clerk->name, strerror(result));
    return clerk->is_running = !result;
}

void clerk_wake(struct clerk *clerk)
{
    bell_ring(&clerk->bell);
}

void clerk_stop(struct clerk *clerk)
{
    STORE_RELEASE(clerk->is_stopping, true);
    clerk_wake(clerk);
    if (clerk->is_running)
        pthread_join(clerk->thread, NULL);
    clerk->is_running = false;
}
