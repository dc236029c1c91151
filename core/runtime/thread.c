#include "core/runtime/thread.h"

#include <sched.h>
#include <unistd.h>

static cpu_set_t helper_cpus;

bool on_main_thread(void)
{
    return gettid() == getpid();
}

void threads_use_callers_cpus(void)
{
    sched_getaffinity(0, sizeof helper_cpus, &helper_cpus);
}

/* `mayflyd --check` starts threads without ever starting the server. */
AT_LOAD(use_all_cpus)
{
    threads_use_callers_cpus();
}

bool threads_share_this_cpu(void)
{
    return CPU_ISSET((size_t)sched_getcpu(), &helper_cpus);
}

bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *argument), void *argument,
                  struct buffer *error)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof helper_cpus, &helper_cpus);
    int result = pthread_create(thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    if (result == 0)
        pthread_setname_np(*thread, name);
    else if (error)
        buffer_printf(error, "cannot start the %s thread: %s", name, strerrordesc_np(result));
    return result == 0;
}
