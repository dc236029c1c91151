#include "core/base/condvar.h"

#include <time.h>

void condvar_signal(struct condvar *condvar)
{
    pthread_mutex_lock(&condvar->lock);
    condvar->is_signalled = true;
    pthread_mutex_unlock(&condvar->lock);
    pthread_cond_signal(&condvar->condition);
}

void condvar_wait(struct condvar *condvar, uint64_t at_most_ns)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t end_ns = (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec + at_most_ns;
    struct timespec end = {(time_t)(end_ns / NS_PER_S), (long)(end_ns % NS_PER_S)};
    pthread_mutex_lock(&condvar->lock);
    while (!condvar->is_signalled &&
           pthread_cond_clockwait(&condvar->condition, &condvar->lock, CLOCK_MONOTONIC, &end) == 0)
        continue;
    condvar->is_signalled = false;
    pthread_mutex_unlock(&condvar->lock);
}
