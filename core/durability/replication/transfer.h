/* Receives a primary's snapshot and loads it into the keyspace, on core 0.
 *
 * A replica that has data buffers the whole snapshot first (spill_file.h), so that it keeps its
 * data if the primary fails meanwhile. An empty replica, or one with no room on disk or in memory,
 * loads the snapshot as it arrives. A failed load leaves the keyspace empty, never partly
 * filled. */
#pragma once

#include "core/base/bytes.h"

enum transfer_status { TRANSFER_IN_PROGRESS, TRANSFER_IS_LOADED, TRANSFER_HAS_FAILED };

/* Returns false unless `header` is "$LENGTH" or "$EOF:MARK". `id` and `offset` are the snapshot's
 * replication ID and offset. `wake` must schedule transfer_step, and may be called from any
 * thread. */
MUST_CHECK bool transfer_begin(struct bytes header, const char *id, uint64_t offset,
                               void (*wake)(void));
/* Returns how many of the bytes belong to the snapshot. */
size_t transfer_take(struct bytes data);
/* Signals the end of the input. Keep calling transfer_step until the transfer has ended. */
void transfer_end_input(void);
bool transfer_wants_input(void);
uint64_t transfer_received_bytes(void);
/* Advances the transfer, and lowers `again_ns` to the time when the next step is due. */
enum transfer_status transfer_step(uint64_t *again_ns);
/* Frees an unfinished transfer. Call this once the cores have stopped. */
void transfer_free(void);
