/* Stages: where the log records of several cores wait for the journal. A core adds to a stage of
 * its own, so a logged write touches no line that all cores share. Whoever drains them takes all
 * stages at one instant, and merges their records by stamp (see struct log_record).
 *
 * A record is staged before its shards are unlocked. So all that it rests on is taken with it or
 * was taken before, and has a lower stamp. */
#pragma once

#include "core/store/keyspace/change.h"

enum { STAGE_BYTES = 32 * KIB };

/* On a core's thread. Other threads have no stage, nor has a lone core. */
void stage_attach(void);

/* False if this thread has no stage, or the record is incomplete or does not fit. */
MUST_CHECK bool stage_add(const struct log_record *record);
bool stage_is_half_full(void);

/* True only if every record that was staged before the call has been put. */
bool stages_are_drained(void);
/* One thread at a time. `put` gets each record with the core that staged it. */
void stages_drain(void (*put)(const struct log_record *record, unsigned core));
