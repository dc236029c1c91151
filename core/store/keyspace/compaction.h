/* Background tasks that return memory after keys have been removed. They shrink sparse keymaps and
 * compact the item heap. */
#pragma once

#include "core/store/keyspace/shard.h"

/* Reports that one of the shard's keymaps has become sparse. The caller holds the shard's lock. */
void compaction_note_sparse_table(struct shard *shard);
/* Reports that this core's item pages have new free slots. */
void compaction_note_free_slots(void);

/* Tells every core to compact as much as it can without delay, and does one step on the calling
 * core. A core calls this when it is short of memory. */
void compaction_run_urgently(void);
