/* Shard locks, always taken as a set.
 *
 * A core never blocks: it gets all of a set after a short spin, or none, and then goes on polling.
 * So nobody waits while holding a lock, with one exception at a time. The holder of the token keeps
 * shards as they come free, which is how a large or starved set is sure to be completed. */
#pragma once

#include "core/store/keyspace/change.h"
#include "core/store/keyspace/shard.h"

/* All zero is empty. */
struct lockset {
    uint64_t words_in_use;
    struct log_record record; /* what has been done under these locks */
    uint64_t words[SHARDS_MAX / 64];
};
static_assert(SHARDS_MAX / 64 <= 64, "a bit of words_in_use for each word");

void lockset_add(struct lockset *set, const struct shard *shard);
void lockset_add_all(struct lockset *set);

/* Takes all of the set, or leaves it wanted and unlocked. */
MUST_CHECK bool lockset_try(struct lockset *set);
/* The same for a starved `seeker`, who takes the token if it is free. After a failure the seeker
 * must soon try again, or call lockset_give_up. */
MUST_CHECK bool lockset_acquire_starved(struct lockset *set, const void *seeker);
void lockset_give_up(const void *seeker);

/* Forgets a set that is not locked. */
void lockset_clear(struct lockset *set);
/* Commits the record, unlocks, and leaves the set empty. */
void lockset_release(struct lockset *set);
/* Moves locks and record into an empty set, to be kept across turns. */
void lockset_move(struct lockset *into, struct lockset *from);
/* Of an empty set. */
void lockset_free(struct lockset *set);

/* One shard, for upkeep and all else outside a command's own locks; any thread may. It is released
 * before any other is taken this way, and within microseconds. */
MUST_CHECK bool shard_try_lock(struct shard *shard);
void shard_unlock(struct shard *shard);
/* When a thread that has used those ends. */
void shard_lock_forget_thread(void);

/* For assertions: whether the calling thread has locked that shard, or every shard. Only sanitizer
 * builds record the thread; in others these say whether anybody has. */
bool shard_is_held(const struct shard *shard);
bool all_shards_are_held(void);

/* For a lock-free reader. False if the shard stays locked through a short spin. */
MUST_CHECK bool shard_begin_read(const struct shard *shard, struct seqlock_read *guard);
