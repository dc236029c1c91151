/* The syncer: the thread that syncs what the appender has written. It is a thread of its own so
 * that writing, which replies wait for, continues during a slow sync. Offsets are those of
 * disk_journal. After a failure it syncs nothing more until it is started again. */
#pragma once

#include "core/base/buffer.h"

/* ---- The storage thread calls these two while the appender's thread is not running. */

/* `on_result` runs on the syncer's thread after each sync, with 0 or the errno. */
MUST_CHECK bool syncer_start(void (*on_result)(int error), struct buffer *error);
/* Finishes the requests so far, and ends the thread. */
void syncer_stop(void);

/* Notes that there is nothing to sync up to that offset. No request may be pending. */
void syncer_skip_to(uint64_t offset);
/* Requests a sync of the file, which holds all that has been written up to `offset`. */
void syncer_request(int descriptor, uint64_t offset);
/* Like syncer_request, but also hands over the file, which is closed afterwards. It is synced
 * before any later file. Returns false if the previous such file is still open. */
MUST_CHECK bool syncer_request_close(int descriptor, uint64_t offset);
/* Returns the offset up to which the journal is on disk. Any thread may call this. */
uint64_t syncer_offset(void);
