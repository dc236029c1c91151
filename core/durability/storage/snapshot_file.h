/* Writes snapshots to files and loads them from files. Only the storage thread calls these. */
#pragma once

#include "core/base/condvar.h"
#include "core/durability/snapshot/snapshot.h"
#include "core/runtime/file.h"

/* A file that is being replaced atomically by a new snapshot. Each has a thread of its own, so that
 * a save and a rewrite of the append-only file do not wait for each other. */
struct snapshot_file {
    /* The caller sets these fields, and zeroes the rest. */
    int directory;
    const char *name;
    void (*on_snapshot_point)(struct snapshot_sink *sink, struct buffer *fields);
    bool is_background; /* no client waits for it, so its writes are throttled */

    struct snapshot_sink sink; /* its `length` is the file's size without the checksum */
    struct buffer *error;
    int error_number;
    struct condvar condvar;
    pthread_t thread;
    bool has_thread, is_cancelled, is_done, is_written;
};

/* Starts to write the file. storage_wake is called once it is done. `error` must not be used until
 * snapshot_file_end has returned. */
void snapshot_file_begin(struct snapshot_file *file, struct buffer *error);
bool snapshot_file_is_done(const struct snapshot_file *file);
void snapshot_file_cancel(struct snapshot_file *file);
/* Waits until the file is done, and cancels it if the storage job is interrupted. Returns whether
 * it has been written; if not, errno is set. A file that was never begun has failed already. */
MUST_CHECK bool snapshot_file_end(struct snapshot_file *file);

/* Loads the snapshot at the start of the file, and sets `length` to the offset where it ends. On
 * failure, `error` gets the offset and the cause, without the file's name. */
MUST_CHECK bool snapshot_file_load(int descriptor, bool keeps_expired_keys, uint64_t *length,
                                   struct buffer *error);
