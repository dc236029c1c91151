/* The running walks over the keyspace, one for each snapshot. A walk writes each item exactly once:
 * either when the core that owns its shard reaches it, or just before its first change. It has one
 * cursor (cursor.h) for each shard. */
#pragma once

#include "core/durability/snapshot/pipe.h"

/* Whether another walk can begin. A few are reserved for files. All shards must be locked. */
bool walk_can_begin(bool is_file);
/* Sets the snapshot point. All shards must be locked. If memory has run out, the pipe fails. */
void walk_begin(const struct snapshot_sink *sink, struct pipe *pipe);
/* Returns the progress in percent of the latest walk for a file, or -1 if it has ended. Any thread
 * may call this. */
int walk_percent(void);
