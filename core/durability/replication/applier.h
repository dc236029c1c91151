/* The applier runs the commands of a primary's replication stream, in batches (command_batch.h).
 * It runs a small batch in order, and spreads a large one over the cores (parallel_apply.h). Call
 * these functions on core 0.
 *
 * It has a client, which appears in CLIENT LIST and can be killed. Commands are appended to the
 * backlog once they have been applied, but never half of a transaction. The applier stops at a
 * command that it cannot apply (divergence.h). */
#pragma once

#include "core/base/buffer.h"
#include "core/runtime/stream.h"

/* `first` holds the bytes that have already arrived, and is freed. `wake` must schedule
 * applier_step, and may be called from any core. Returns false if the stream cannot be applied from
 * the backlog's current state. */
MUST_CHECK bool applier_begin(const struct stream *link, struct buffer *first, void (*wake)(void));
/* Passes on more of the stream. */
void applier_take(struct bytes data);
/* Signals the end of the stream. The bytes that have already arrived are still applied. */
void applier_end_input(void);
/* Applies a bounded part of the stream, and lowers `again_ns` to the time of the next step. */
void applier_step(uint64_t *again_ns);
/* Appends all that has been applied to the backlog, so that the backlog matches the keyspace. Do
 * not call this from within one of the stream's commands. */
void applier_update_backlog(void);
/* Stops the applier, at any stage. */
void applier_end(void);

bool applier_wants_input(void);
/* Returns why the applier has stopped, or NULL while it is running. */
const char *applier_failure(void);
/* Whether the primary has asked for an acknowledgement since the last call. */
bool applier_take_ack_request(void);
/* REPLCONF GETACK calls this for the client that has CLIENT_PRIMARY. */
void applier_note_ack_request(void);
