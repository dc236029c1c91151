/* Writes snapshots to files and loads them from files. Only the storage thread calls these. */
#pragma once

#include "core/durability/snapshot/snapshot.h"

/* Replaces the file atomically with a new snapshot. The caller sets the sink's `on_snapshot_point`
 * and `is_urgent`. Afterwards the sink's `length` is the file's size without the checksum. */
MUST_CHECK bool snapshot_file_write(int directory, const char *name, struct snapshot_sink *sink,
                                    struct buffer *error);

/* Loads the snapshot at the start of the file, and sets `length` to the offset where it ends. On
 * failure, `error` gets the offset and the cause, without the file's name. */
MUST_CHECK bool snapshot_file_load(int descriptor, bool keeps_expired_keys, uint64_t *length,
                                   struct buffer *error);
