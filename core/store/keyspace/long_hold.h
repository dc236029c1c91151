/* Shard locks that are held for long, by a script that runs in slices or by a slow command.
 *
 * A requester that needs such a shard waits with no lock held, so it delays nobody else. To keep it
 * from starving, the requester that has waited longest reserves each shard on which it meets a long
 * hold. No other script starts on a reserved shard, so scripts delay that requester at most once
 * for each shard. Plain commands ignore reservations. */
#pragma once

#include "core/store/keyspace/shard.h"

enum hold_kind {
    HOLD_IS_BRIEF, /* or the shard is not locked */
    HOLD_OF_SLOW_COMMAND,
    HOLD_OF_SCRIPT,
    /* Each partition's `count_before_hold` is its number of keys before the script's first write.
     */
    HOLD_OF_COUNTED_SCRIPT,
};

enum hold_kind long_hold_kind(const struct shard *shard);
/* Marks the hold that has this lock sequence number as long. The mark ends with the hold. */
void long_hold_mark(struct shard *shard, uint64_t sequence, enum hold_kind kind);

/* Reserves the shard, unless another requester has failed more often to get its locks. */
void long_hold_reserve(struct shard *shard, const void *requester, unsigned failures);
bool long_hold_has_reservations(void);
/* Ends the requester's reservations, if it has any. */
void long_hold_cancel(const void *requester);
/* Whether slow commands have taken the requester's reserved shards so often that it must keep its
 * other shards while it waits for them. */
bool long_hold_is_starving(const void *requester);
