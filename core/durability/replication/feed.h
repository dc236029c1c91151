/* Feeding a replica, on its client's core: a snapshot if it needs one, and then the journal.
 *
 * All replicas read the one journal, and only a window of it is ever queued on a connection. What a
 * replica has yet to read counts against its client-output-buffer-limit. */
#pragma once

#include "core/durability/replication/replica.h"

/* Before its reader is opened. */
void feed_prepare(struct replica *replica);
/* It is REPLICA_AWAITS_CUT, or REPLICA_RESUMES with an open reader. */
void feed_begin(struct replica *replica);
void feed_note_ack(struct replica *replica, uint64_t offset);
void feed_end(struct replica *replica);
/* From any thread. */
void feed_wake(const struct replica *replica);
