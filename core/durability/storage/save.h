/* The snapshot file: SAVE, BGSAVE and the `save` points. */
#pragma once

#include <limits.h>

#include "core/base/base.h"

/* From any thread. */
bool save_has_points(void);
/* Starts a background save, if there are save points. */
void save_soon(void);
/* Whether a save has ended, well or not, whose cut came after that FLUSHALL. */
bool save_has_followed(uint64_t flush_number);
void save_file_name(char name[static NAME_MAX + 1]);

/* The rest is for the storage thread. An urgent save fails a snapshot that is on its way to a
 * replica. The outcome is logged. */
MUST_CHECK bool save_now(bool is_urgent);
/* Saves if that is due, and returns whether it was. */
bool save_housekeeping(void);
/* The keyspace is what the disk holds. */
void save_note_saved(void);
