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

/* Waits for any running save, then saves a snapshot and logs the outcome. */
MUST_CHECK bool save_now(void);
/* Starts a save that is due, or finishes one that is done. Returns whether it has done either. */
bool save_housekeeping(void);
/* Abandons any running save. It remains due. */
void save_interrupt(void);
/* Notes that the keyspace now equals the data on disk. */
void save_note_saved(void);
