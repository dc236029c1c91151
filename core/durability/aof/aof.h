/* The append-only file, in Redis 7's layout: a folder with a manifest, a base that is a snapshot,
 * and increments of commands. The manifest is replaced whole, and at every moment names files that
 * lead to the keyspace as it was at some point.
 *
 *     switching on   an unlisted increment starts at a snapshot's cut; both are listed once the
 *                    snapshot is on disk
 *     rewriting      a new increment is listed after the old ones, and starts at the cut; the old
 *                    files go once the snapshot is on disk */
#pragma once

#include "core/base/buffer.h"

/* ---- From any thread. */

bool aof_is_wanted(void);
/* Whether it is off, or else lacks nothing but what the appender is about to write. */
bool aof_is_sound(void);
bool aof_is_rewriting(void);
void aof_update_gate(void);

/* ---- For the storage thread. */

/* Follows the settings and BGREWRITEAOF. Returns whether there was anything to do. */
bool aof_housekeeping(void);
/* Puts all so far on disk, if it is wanted. */
MUST_CHECK bool aof_finish(void);
void aof_stop(void);

bool aof_exists(void);
MUST_CHECK bool aof_load(struct buffer *error);
/* After aof_load: goes on appending to its last increment. */
MUST_CHECK bool aof_resume(struct buffer *error);
