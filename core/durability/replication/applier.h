/* Applies a primary's stream, on core 0.
 *
 * The stream is the input of an ordinary client, so it is parsed in place and prefetched like any
 * other, and shows in CLIENT LIST. That client's stream is a stand-in, which drops the replies. A
 * copy of the input moves on to the history as it is applied, but never half of a transaction. */
#pragma once

#include "core/engine/command/call.h"
#include "core/runtime/stream.h"

/* `first` is what has arrived already; it is taken over. `wake` is called when any answer below may
 * have changed. False if the history cannot be gone on with. */
MUST_CHECK bool applier_begin(const struct stream *link, struct buffer *first, void (*wake)(void));
/* `data` lasts as it does for a stream's handler. */
void applier_take(struct bytes data);
/* Nothing more will come; what has come is still applied. */
void applier_end_input(void);
/* Brings the history up to the keyspace. Not from within one of the stream's commands. */
void applier_settle(void);
/* At any stage. */
void applier_end(void);

bool applier_wants_input(void);
/* NULL while it goes on. */
const char *applier_failure(void);
/* Whether the primary has asked for an acknowledgement since the last call. */
bool applier_owes_ack(void);

/* For the gate and REPLCONF, with the calls of the client that has CLIENT_PRIMARY. */
bool applier_admit(struct call *call);
void applier_note_refusal(struct call *call, size_t mark);
void applier_note_ack_request(void);
