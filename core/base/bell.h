/* What a thread sleeps on, for a limited time. A ring is remembered until the next wait. */
#pragma once

#include <pthread.h>

#include "core/base/base.h"

struct bell {
    pthread_mutex_t lock;
    pthread_cond_t condition;
    bool has_rung;
};

#define BELL_INITIALIZER                                                                           \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER                                        \
    }

void bell_ring(struct bell *bell);
void bell_wait(struct bell *bell, uint64_t at_most_ns);
