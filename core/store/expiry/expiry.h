/* Active expiry: each core reclaims the dead keys of its shards, in slices, as their hints come up
 * (core/store/expiry/wheel.h). */
#pragma once

#include "core/store/keyspace/shard.h"

/* Reasons to leave dead keys where they are. Clients never see them, whatever holds. */
enum expiry_hold {
    HOLD_FOR_DEBUG = 1 << 0,   /* stops active expiry only */
    HOLD_FOR_REPLICA = 1 << 1, /* the others stop reads from removing too, and eviction */
    HOLD_FOR_PAUSE = 1 << 2,
    HOLD_FOR_LOADING = 1 << 3,
};

/* From any thread. */
void expiry_hold(enum expiry_hold reason, bool on);
bool expiry_may_remove(void);

/* These two need the lock. Filing cannot fail: without memory, the wheel is rebuilt later. */
void expiry_schedule(struct shard *shard, struct partition *partition, uint32_t hash,
                     int64_t deadline_ms);
/* A hint may have lost its key. When too many have, the wheel is rebuilt from the table. */
void expiry_note_stale_entry(struct shard *shard, struct partition *partition);

/* For a core that is short of memory: does one step in any core's shard that has hints due. False
 * if there is none. */
bool expiry_reclaim_anywhere(void);
/* Whether this core's own shards have hints due. */
bool expiry_is_behind(void);
/* From any thread: an estimate of how many. */
int64_t expiry_backlog_on_core(unsigned core);
