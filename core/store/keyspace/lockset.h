/* Shard locks, which are always taken as a set, in ascending order.
 *
 * A core never blocks: after a short spin it has either all of a set or none, and in the second
 * case it continues to poll. So nobody waits while holding a shard, except the single holder of the
 * starvation lock. That requester keeps each shard as it becomes free, which guarantees that a
 * large or starved set is eventually acquired. It gives everything back when it meets a shard that
 * is held for long (core/store/keyspace/long_hold.h). */
#pragma once

#include "core/store/keyspace/change.h"
#include "core/store/keyspace/shard.h"

/* A set of shards, as a bitmap. An all-zero struct is an empty set. */
struct lockset {
    uint64_t words_in_use;
    struct log_record record; /* the changes that were logged under these locks */
    uint64_t words[SHARDS_MAX / 64];
};
static_assert(SHARDS_MAX / 64 <= 64, "a bit of words_in_use for each word");

void lockset_add(struct lockset *set, const struct shard *shard);
void lockset_add_all(struct lockset *set);
void lockset_add_set(struct lockset *set, const struct lockset *other);
bool lockset_has(const struct lockset *set, const struct shard *shard);
bool lockset_has_all(const struct lockset *set);

/* Locks all shards of the set. On failure none is locked, and the set keeps its members. */
MUST_CHECK bool lockset_try(struct lockset *set);
/* Like lockset_try, for a starved `requester`, which takes the starvation lock if that is free.
 * `failures` is positive, and ranks the requesters that wait for a long hold. After a failure the
 * requester must soon try again, or call lockset_give_up. */
MUST_CHECK bool lockset_acquire_starved(struct lockset *set, const void *requester,
                                        unsigned failures);
/* Whether the requester holds the starvation lock, and so must try again without sleeping. */
bool lockset_keeps_shards(const void *requester);
void lockset_give_up(const void *requester);
/* Whether a script must not start under these locks, because another requester is next. */
bool lockset_is_reserved(const struct lockset *set);

/* Empties a set that is not locked. */
void lockset_clear(struct lockset *set);
/* Commits the log record, unlocks the shards, and empties the set. */
void lockset_release(struct lockset *set);
/* Moves the locks and the log record into an empty set, which a script holds across loop
 * iterations. `has_changed` says whether any key has been changed under the locks. */
void lockset_move(struct lockset *into, struct lockset *from, bool has_changed);
/* Makes the calling thread hold the set's shards under this set. They must already be locked, under
 * a set whose holder has stopped using them. Exactly one of the sets must release each shard. */
void lockset_take_over(struct lockset *set);
/* Frees the memory of a set, which must be empty. */
void lockset_free(struct lockset *set);

/* Locks a single shard, for background work and anything else outside a command's own locks. Any
 * thread may call this. The shard must be unlocked within microseconds, and before another is
 * locked in this way. */
MUST_CHECK bool shard_try_lock(struct shard *shard);
void shard_unlock(struct shard *shard);
/* Frees the state of shard_try_lock. A thread that has used it calls this before it exits. */
void shard_lock_forget_thread(void);

/* For assertions: whether the calling thread has locked that shard, or every shard. Only sanitizer
 * builds record the thread; in others these say whether anybody has. */
bool shard_is_held(const struct shard *shard);
bool all_shards_are_held(void);

/* Starts a seqlock read. Returns false if the shard is still locked after a short spin. */
MUST_CHECK bool shard_begin_read(const struct shard *shard, struct seqlock_read *seqlock);
