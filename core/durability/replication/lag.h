/* How far each replica is behind, in bytes and in time. The time is the age of the oldest write
 * that the replica has not acknowledged. It comes from a history of the stream's end, which has one
 * entry per second and covers at least an hour. */
#pragma once

#include "core/base/base.h"

/* Adds the stream's present end to the history. Call this several times a second on core 0. */
void lag_sample(void);

struct replica_lag {
    const char *name; /* the replica's address and port */
    uint64_t bytes, seconds;
};

/* Visits each replica once. A replica that is synchronising counts from its snapshot point. Any
 * thread may call this. */
void lag_visit(void (*visit)(const struct replica_lag *lag, void *context), void *context);
