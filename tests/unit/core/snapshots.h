/* Saves the keyspace of the rig's server to memory, and loads it from there. */
#pragma once

#include "tests/unit/core/rig.h"

/* Appends a snapshot to `out`, and returns false if the snapshot fails. `between`, which may be
 * NULL, runs before each loop iteration in which the snapshot is waiting for more data. */
bool snapshot_to_buffer(struct buffer *out, void (*between)(void));
/* Empties the keyspace and feeds the snapshot to the loader in pieces of that size. Returns NULL on
 * success, or else the loader's error message. */
const char *load_from_bytes(struct bytes snapshot, size_t piece_bytes);
