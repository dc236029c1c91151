/* The applier runs the commands of a primary's replication stream, on core 0.
 *
 * The stream is the input of an ordinary client, so it is parsed in place, is prefetched like any
 * other, and appears in CLIENT LIST. That client's stream is a proxy that discards the replies. A
 * copy of the input is appended to the backlog once it has been applied, but never half of a
 * transaction. */
#pragma once

#include "core/engine/command/call.h"
#include "core/runtime/stream.h"

/* Takes ownership of `first`, the bytes that have already arrived. `wake` is called whenever the
 * result of one of the queries below may have changed. Returns false if the stream cannot be
 * applied from the backlog's current state. */
MUST_CHECK bool applier_begin(const struct stream *link, struct buffer *first, void (*wake)(void));
/* Passes on more of the stream. `data` must stay valid as long as it does for a stream's
 * on_data. */
void applier_take(struct bytes data);
/* Signals the end of the stream. The bytes that have already arrived are still applied. */
void applier_end_input(void);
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

/* The replication gate and REPLCONF call these for the client that has CLIENT_PRIMARY. */
bool applier_admit(struct call *call);
void applier_note_refusal(struct call *call, size_t mark);
void applier_note_ack_request(void);
