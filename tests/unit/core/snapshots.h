/* Snapshots to and from memory, on the rig's server. */
#pragma once

#include "tests/unit/core/rig.h"

/* `between`, which may be NULL, runs before each turn. False if the snapshot has failed. */
bool snapshot_to_buffer(struct buffer *out, void (*between)(void));
/* Empties the keyspace, and feeds the bytes in pieces of that size. Returns NULL or the failure. */
const char *load_from_bytes(struct bytes snapshot, size_t piece_bytes);
