/* Sends a replica its data, on its client's core: a snapshot if it needs one, and then the journal.
 *
 * All replicas read the same journal, and only a window of it is ever queued on a connection. The
 * journal's bytes that a replica has yet to be sent count against its client-output-buffer-limit,
 * except for the two largest writes among them. The snapshot and the window do not count. */
#pragma once

#include "core/durability/replication/replica.h"

/* Sets the callbacks of the replica's reader and sink. Call this before the reader is opened. */
void feed_prepare(struct replica *replica);
/* The replica's state must be REPLICA_AWAITS_SNAPSHOT, or REPLICA_RESUMES with an open reader. */
void feed_begin(struct replica *replica);
/* Whether the replica has passed its client-output-buffer-limit. */
bool feed_is_too_far_behind(struct replica *replica);
void feed_note_ack(struct replica *replica, uint64_t offset);
void feed_end(struct replica *replica);
/* Makes the replica's core check it for work. Any thread may call this. */
void feed_wake(const struct replica *replica);
