/* A walk over every key for an operator, which each core makes through its own shards, in slices.
 * One runs at a time. These calls are for one thread that is no core. */
#pragma once

#include "core/keyspace/walk.h"

/* The previous survey has finished. */
void survey_start(key_walk_visitor *visit);
/* In percent. Once this is 100, all that the visitor wrote can be read. */
unsigned survey_progress(void);
