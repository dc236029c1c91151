/* The work of active expiry within one shard, whose lock the caller holds. */
#pragma once

#include "core/runtime/stats/histogram.h"
#include "core/store/keyspace/shard.h"

/* Does a few microseconds of what is due first, and brings the shard's due time up to date. Returns
 * how many keys it looked at. */
size_t reclaim_step(struct shard *shard);

/* Throws the hints away. The steps from `due_ms` on file one for each key that needs it. */
void reclaim_begin_rebuild(struct partition *partition, int64_t due_ms);

uint64_t reclaim_backlog(const struct shard *shard, int64_t now_ms);

/* For any thread, with no lock: the times from deadline to reclaiming. */
const struct histogram *reclaim_lags_us(unsigned core);
