/* Snapshots to and from files. For the storage thread. */
#pragma once

#include "core/durability/snapshot/snapshot.h"

/* The caller sets the sink's `cut` and `is_urgent`. Afterwards its `length` is about the file's. */
MUST_CHECK bool snapshot_file_write(int directory, const char *name, struct snapshot_sink *sink,
                                    struct buffer *error);

/* Loads the snapshot that the file starts with, and sets `length` to where that ends. `error` gets
 * the offset and the cause, without the file's name. */
MUST_CHECK bool snapshot_file_load(int descriptor, bool keeps_expired_keys, uint64_t *length,
                                   struct buffer *error);
