/* A primary's snapshot on its way into the keyspace, on core 0.
 *
 * A replica that has data gathers the snapshot first (core/durability/replication/spill_file.h), so
 * that it still has them if the primary dies meanwhile. An empty one, and one with no room on its
 * disk or in memory, loads it as it comes. A load that fails leaves the keyspace empty, never
 * partly filled. */
#pragma once

#include "core/base/bytes.h"

enum transfer_status { TRANSFER_GOES_ON, TRANSFER_IS_LOADED, TRANSFER_HAS_FAILED };

/* `header` is "$LENGTH" or "$EOF:MARK"; false if it is neither. The snapshot is the state of
 * history `id` at `offset`. `wake` asks for a step, from any thread. */
MUST_CHECK bool transfer_begin(struct bytes header, const char *id, uint64_t offset,
                               void (*wake)(void));
/* Returns how many of the bytes belong to the snapshot. */
size_t transfer_take(struct bytes data);
/* Nothing more will come. Steps must still be made, until it has an outcome. */
void transfer_end_input(void);
bool transfer_wants_input(void);
uint64_t transfer_received_bytes(void);
/* `again_ns` is lowered to when the next step is due. */
enum transfer_status transfer_step(uint64_t *again_ns);
/* Once the cores have stopped. */
void transfer_free(void);
