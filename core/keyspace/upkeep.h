/* Giving memory back after keys have gone: shrinking tables, and compacting the item heap. */
#pragma once

#include "core/keyspace/shard.h"

/* Under the shard's lock: one of its tables has become sparse. */
void upkeep_note_sparse(struct shard *shard);
/* This core's pages have new holes. */
void upkeep_note_holes(void);

/* For a core that is short of memory: has every core compact all that it can, at once, and does a
 * step of its own. */
void upkeep_compact_urgently(void);
