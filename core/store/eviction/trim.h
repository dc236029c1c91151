/* Frees the memory that tables hold without needing it, before any key is evicted or any write is
 * refused. There is a partition for each shard and database, so with many cores their fixed costs
 * alone could exceed a small maxmemory. */
#pragma once

#include "core/store/keyspace/shard.h"

/* Reports that one of the shard's partitions is empty or has a sparse keymap. The caller holds the
 * shard's lock. */
void trim_note_shard(const struct shard *shard);

/* Frees the empty partitions of one reported shard, or shrinks one of its keymaps. Returns false if
 * every reported shard is busy, or if there is none. The caller must hold no shard lock. */
bool trim_some(void);
