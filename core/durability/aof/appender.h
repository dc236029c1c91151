/* The thread that copies the disk's journal to the current increment, and syncs it as appendfsync
 * says. When a write fails it keeps what is unwritten and tries again; writes are refused
 * meanwhile. After a failed sync nothing is known of the file, so the appender is broken, as it is
 * by a gap in the journal, and the append-only file must be written anew. */
#pragma once

#include "core/base/buffer.h"

/* ---- For the storage thread. */

/* Hands over the file that takes all records from the next cut on, and starts the thread if need
 * be. On failure the descriptor is still the caller's. */
MUST_CHECK bool appender_prepare(int descriptor, struct buffer *error);
/* With all shards locked. */
void appender_cut(void);
/* Closes a prepared file whose cut has not come. */
void appender_cancel(void);
/* Returns once all so far is on disk, or false if it cannot be. */
MUST_CHECK bool appender_flush(void);
/* The manifest now leads to the file, and its base holds all that came before. */
void appender_note_listed(void);
/* After a last flush, whose outcome it returns. */
bool appender_stop(void);
bool appender_is_running(void);
bool appender_is_broken(void);

/* ---- From any thread. */

bool appender_syncs_always(void);
/* What has been written since the last cut. */
uint64_t appender_bytes_since_cut(void);
/* False while so much is unwritten that writers should wait. */
bool appender_has_room(void);

/* Makes writes fail with that errno; 0 lets them pass. */
void appender_set_failure(int error);
/* Its text; NULL if there is none. */
const char *appender_failure(void);

/* What a reply that follows that offset of the journal may do. */
enum durability { DURABLE, DURABLE_SOON, NOT_DURABLE };
enum durability appender_durability(uint64_t offset);
