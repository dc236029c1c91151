/* Saving the snapshot file: SAVE, BGSAVE and the save points of the `save` setting. */
#pragma once

#include <limits.h>

#include "core/base/base.h"

/* ---- Any thread may call these functions. */

bool save_has_points(void);
/* Starts a background save, if there are save points. */
void save_soon(void);
/* Whether a save that began after that FLUSHALL has ended, successfully or not. */
bool save_has_followed(uint64_t flush_number);
void save_file_name(char name[static NAME_MAX + 1]);

/* ---- Only the storage thread may call these functions, once it has started. */

/* Saves a snapshot and logs the outcome. An urgent save fails a snapshot that is being sent to a
 * replica. */
MUST_CHECK bool save_now(bool is_urgent);
/* Saves a snapshot if one is due, and returns whether one was due. */
bool save_housekeeping(void);
/* Notes that the keyspace now equals the data on disk. */
void save_note_saved(void);
