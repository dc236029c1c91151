/* Which trackers have read which keys. Each shard has a table of names, under the shard's lock; a
 * tracked read takes that lock, so no change can come between the read and its entry. A change
 * invalidates the name and removes it. Beyond tracking-table-max-keys the oldest names are
 * invalidated early. */
#pragma once

#include "core/session/tracking/tracker.h"
#include "core/store/keyspace/key.h"

/* These two need the key's lock. Without memory for the entry, the key is invalidated at once. */
void tracking_table_add(const struct key *key, struct tracker *tracker);
void tracking_table_invalidate(const struct key *key, uint64_t writer_id, bool is_for_expiry);

/* With all shards locked. It tells nobody. */
void tracking_table_clear(void);
/* From any thread: has it brought within its limit, or emptied if there is no tracker. */
void tracking_table_trim(void);
