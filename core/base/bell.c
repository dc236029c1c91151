#include "core/base/bell.h"

#include <time.h>

void bell_ring(struct bell *bell)
{
    pthread_mutex_lock(&bell->lock);
    bell->has_rung = true;
    pthread_mutex_unlock(&bell->lock);
    pthread_cond_signal(&bell->condition);
}

void bell_wait(struct bell *bell, uint64_t at_most_ns)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t end_ns = (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec + at_most_ns;
    struct timespec end = {(time_t)(end_ns / NS_PER_S), (long)(end_ns % NS_PER_S)};
    pthread_mutex_lock(&bell->lock);
    while (!bell->has_rung &&
           pthread_cond_clockwait(&bell->condition, &bell->lock, CLOCK_MONOTONIC, &end) == 0)
        continue;
    bell->has_rung = false;
    pthread_mutex_unlock(&bell->lock);
}
