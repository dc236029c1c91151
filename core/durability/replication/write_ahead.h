/* Keeps a primary's stream behind its append-only file: a replica is sent a write only once a
 * client could be told that it has succeeded. A primary that restarts from that file therefore has
 * every write that its replicas have. */
#pragma once

#include "core/base/base.h"

/* The state for one replica. It starts zeroed. */
struct write_ahead {
    uint64_t safe_end; /* the stream up to this offset is in the file */
    /* `safe_end` advances to `next_end` once the file has disk_journal up to `next_disk_end`. */
    uint64_t next_end, next_disk_end;
};

/* Call this at the point in time of the replica's snapshot. */
void write_ahead_note_ends(struct write_ahead *state);

/* ---- Only the replica's core calls these functions. If nothing may be sent, its feed task is
 * woken when the file has grown. */

bool write_ahead_allows_snapshot(const struct write_ahead *state);
/* Returns how many of the `length` bytes at that offset of the stream may be sent. */
size_t write_ahead_allows(struct write_ahead *state, uint64_t offset, size_t length);
