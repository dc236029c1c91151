/* A walk over every key for an operator, which each core makes through its own shards, in slices.
 * One runs at a time. These calls are for one thread that is no core. */
#pragma once

#include "core/keyspace/key.h"

/* Runs on the key's owner, under the shard's lock, for each live key that is there throughout. It
 * may change the key's times. */
typedef void survey_visitor(struct key *key);

/* The previous survey has finished. */
void survey_start(survey_visitor *visit);
/* In percent. Once this is 100, all that the visitor wrote can be read. */
unsigned survey_progress(void);
