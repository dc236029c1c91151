/* Giving memory back after keys have gone: shrinking tables, and compacting the item heap. */
#pragma once

#include "core/store/keyspace/shard.h"

/* Under the shard's lock: one of its tables has become sparse. */
void compaction_note_sparse_table(struct shard *shard);
/* This core's pages have new holes. */
void compaction_note_free_slots(void);

/* For a core that is short of memory: has every core compact all that it can, at once, and does a
 * step of its own. */
void compaction_run_urgently(void);
