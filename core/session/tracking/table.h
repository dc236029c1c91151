/* Records which trackers have read which keys. Each shard has a table of key names, protected by
 * the shard's lock. A tracked read takes that lock, so no write can come between the read and its
 * entry. A write invalidates the key and removes its entry. Above tracking-table-max-keys, the
 * oldest keys are invalidated early. */
#pragma once

#include "core/session/tracking/tracker.h"
#include "core/store/keyspace/key.h"

/* Both functions require the lock of the key's shard. If there is no memory for an entry, the key
 * is invalidated immediately. */
void tracking_table_add(const struct key *key, struct tracker *tracker);
void tracking_table_invalidate(const struct key *key, uint64_t writer_id, bool is_for_expiry);

/* Empties the tables without sending invalidations. All shards must be locked. */
void tracking_table_clear(void);
/* Wakes the task that trims the tables to their limit, or empties them if no tracker exists. Any
 * thread may call this. */
void tracking_table_trim(void);
