/* Sends this replica's snapshot to a primary that has restarted with older data (recovery.h). Call
 * these functions on core 0. The exchange is Mayfly's own extension of the handshake:
 *
 *     replica:  REPLCONF capa send-snapshot; PSYNC id offset
 *     primary:  +SENDSNAPSHOT mark
 *     replica:  REPLCONF snapshot bytes, for each piece of the snapshot and then for the mark
 *
 * The primary answers each piece with OK, and closes the connection after its load. */
#pragma once

#include "core/runtime/stream.h"

#define UPLOAD_CAPABILITY "send-snapshot"
#define UPLOAD_REQUEST "SENDSNAPSHOT"
#define UPLOAD_OPTION "snapshot"

/* `wake` must schedule upload_step, and may be called from any thread. */
void upload_begin(const char *mark, void (*wake)(void));
/* Writes more to the stream, and lowers `again_ns` to the time when the next step is due. Returns
 * NULL, or why the upload has failed. */
const char *upload_step(struct stream *stream, uint64_t *again_ns);
/* Ends the upload, at any stage. */
void upload_end(void);
