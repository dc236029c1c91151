/* A stage is a per-core buffer in which log records wait to be appended to the journal. So a logged
 * write touches no cache line that all cores share. Draining takes the contents of all stages at
 * one instant, and merges their records by stamp (see struct log_record).
 *
 * A record is staged before its shards are unlocked. So every record that it depends on has a lower
 * stamp, and is taken in the same drain or an earlier one. */
#pragma once

#include "core/store/keyspace/change.h"

enum { STAGE_BYTES = 32 * KIB };

/* Gives the calling core its stage. Other threads have no stage, and neither does a single-core
 * server. */
void stage_attach(void);

/* Stages a record. Returns false if this thread has no stage, or if the record is incomplete or
 * does not fit. */
MUST_CHECK bool stage_add(const struct log_record *record);
bool stage_is_half_full(void);

/* Returns true only if every record that was staged before the call has been passed to `put`. */
bool stages_are_drained(void);
/* Passes each staged record to `put`, with the core that staged it. Only one thread at a time may
 * call this. */
void stages_drain(void (*put)(const struct log_record *record, unsigned core));
