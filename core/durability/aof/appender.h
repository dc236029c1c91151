/* The appender: the thread that copies disk_journal to the current increment of the append-only
 * file, and has it synced (syncer.h) as `appendfsync` says.
 *
 * When a write fails, the appender keeps the unwritten bytes and retries, and write commands are
 * refused meanwhile. After a failed sync the file's content is unknown. The appender is then
 * broken, as it is after a gap in the journal, and the append-only file must be rewritten. */
#pragma once

#include "core/base/buffer.h"

/* ---- Only the storage thread may call these functions, except for appender_rotate. */

/* Passes in the file that will receive all records after the next appender_rotate, and starts the
 * thread if needed. On failure the caller still owns the descriptor. */
MUST_CHECK bool appender_prepare(int descriptor, struct buffer *error);
/* Directs all later records to the prepared file. A core calls this with all shards locked, while
 * the storage thread waits for it. */
void appender_rotate(void);
/* Closes the prepared file, unless appender_rotate has been called for it. */
void appender_cancel(void);
/* Returns true once all records so far are on disk, or false if they cannot be written. */
MUST_CHECK bool appender_flush(void);
/* Notes that the manifest now lists the appender's file, and that the base holds all earlier
 * changes. */
void appender_note_listed(void);
/* Flushes and stops the thread. Returns whether the flush has succeeded. */
bool appender_stop(void);
bool appender_is_running(void);

/* ---- Any thread may call these functions. */

bool appender_is_broken(void);
bool appender_syncs_always(void);
/* Returns the number of bytes written since the last appender_rotate. */
uint64_t appender_bytes_since_rotation(void);
/* Returns false while so many bytes are unwritten that writers should wait. */
bool appender_has_room(void);

/* Makes write commands fail with that errno, or accepts them again if it is 0. */
void appender_set_failure(int error);
/* Returns the description of that errno, or NULL if there is no failure. */
const char *appender_failure(void);

/* Returns the offset of disk_journal up to which the kernel has the records. */
uint64_t appender_written_offset(void);
/* Makes the appender write now, for replies that are waiting. */
void appender_wake(void);

/* Whether a restart after a power failure would find the journal up to that offset. */
bool appender_has_synced(uint64_t offset);
/* Registers the function that runs on the syncer's thread after each sync. Call this from
 * AT_LOAD. */
void appender_set_sync_listener(void (*listener)(void));

/* Whether a reply that depends on the journal up to an offset may be sent. Under `appendfsync
 * always` the records must be synced. Otherwise they must be written, unless writing has failed:
 * as in Redis, such writes are acknowledged, and later ones are refused. */
enum durability { DURABLE, DURABLE_SOON, NOT_DURABLE };
enum durability appender_durability(uint64_t offset);
