/* A condition variable with a timed wait. A signal that arrives while no thread is waiting is
 * remembered, and ends the next wait. */
#pragma once

#include <pthread.h>

#include "core/base/base.h"

struct condvar {
    pthread_mutex_t lock;
    pthread_cond_t condition;
    bool is_signalled;
};

#define CONDVAR_INITIALIZER                                                                        \
    {                                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER, .condition = PTHREAD_COND_INITIALIZER                   \
    }

void condvar_signal(struct condvar *condvar);
void condvar_wait(struct condvar *condvar, uint64_t at_most_ns);
