#include "core/store/keyspace/lockset.h"

#include <emmintrin.h>

#include "core/runtime/core.h"
#include "core/runtime/host.h"

enum { SPINS_MAX = 256 }; /* a few microseconds: longer than a command or a step of upkeep */

static struct {
    const void *holder;
    struct lockset gathered;
} CACHE_ALIGNED token;

static _Thread_local struct lockset single = {.record.is_divisible = true};

static bool contains(const struct lockset *set, unsigned index)
{
    return set->words_in_use >> index / 64 & 1 && set->words[index / 64] >> index % 64 & 1;
}

static void add(struct lockset *set, unsigned index)
{
    uint64_t word = set->words_in_use >> index / 64 & 1 ? set->words[index / 64] : 0;
    set->words[index / 64] = word | 1ULL << index % 64;
    set->words_in_use |= 1ULL << index / 64;
}

/* Walks a set in ascending order. */
struct walk {
    const struct lockset *set;
    uint64_t words_left, bits_left;
    unsigned word;
};

static struct walk walk_of(const struct lockset *set)
{
    return (struct walk){.set = set, .words_left = set->words_in_use};
}

static inline struct shard *walk_next(struct walk *walk)
{
    if (!walk->bits_left) {
        if (!walk->words_left)
            return NULL;
        walk->word = (unsigned)__builtin_ctzll(walk->words_left);
        walk->words_left &= walk->words_left - 1;
        walk->bits_left = walk->set->words[walk->word];
    }
    unsigned bit = (unsigned)__builtin_ctzll(walk->bits_left);
    walk->bits_left &= walk->bits_left - 1;
    return &shards[walk->word * 64 + bit];
}

void lockset_add(struct lockset *set, const struct shard *shard)
{
    add(set, (unsigned)(shard - shards));
}

OUT_OF_LINE void lockset_add_all(struct lockset *set)
{
    for (unsigned word = 0; word * 64 < shard_count; word++) {
        set->words[word] = UINT64_MAX >> (64 - MIN(shard_count - word * 64, 64U));
        set->words_in_use |= 1ULL << word;
    }
}

void lockset_clear(struct lockset *set)
{
    set->words_in_use = 0;
}

/* Waits briefly for an even sequence, and returns the last one seen. */
static inline uint64_t await_unlocked(const struct shard *shard, int *spins_left)
{
    uint64_t sequence;
    while (unlikely((sequence = LOAD_ACQUIRE(shard->sequence)) & 1) && core_count > 1 &&
           --*spins_left > 0)
        _mm_pause();
    return sequence;
}

bool shard_begin_read(const struct shard *shard, struct seqlock_read *guard)
{
    int spins_left = SPINS_MAX;
    *guard = (struct seqlock_read){.sequence = &shard->sequence,
                                   .seen = await_unlocked(shard, &spins_left)};
    return !(guard->seen & 1);
}

/* It writes without looking first, which would fetch the line from another core twice. */
static inline bool lock(struct shard *shard, struct lockset *holder, int *spins_left)
{
    while (unlikely(__atomic_fetch_or(&shard->sequence, 1, __ATOMIC_SEQ_CST) & 1))
        if (await_unlocked(shard, spins_left) & 1)
            return false;
    shard->holder = holder;
#ifdef SANITIZED
    shard->holding_thread = &single;
#endif
    return true;
}

static void unlock(struct shard *shard)
{
    shard->holder = NULL;
    STORE_RELEASE(shard->sequence, LOAD_RELAXED(shard->sequence) + 1);
}

/* Unlocks the set's shards that come before `end`, or all if that is NULL. */
static inline void unlock_before(const struct lockset *set, const struct shard *end)
{
    struct walk walk = walk_of(set);
    for (struct shard *shard; (shard = walk_next(&walk)) != end;)
        unlock(shard);
}

bool lockset_try(struct lockset *set)
{
    int spins_left = SPINS_MAX;
    struct walk walk = walk_of(set);
    for (struct shard *shard; (shard = walk_next(&walk));) {
        if (unlikely(!lock(shard, set, &spins_left))) {
            unlock_before(set, shard);
            return false;
        }
    }
    return true;
}

OUT_OF_LINE static void stamp_record(struct lockset *set)
{
    static _Thread_local uint64_t stamp;
    uint64_t now_ns = host.monotonic_ns();
    stamp = MAX(stamp + 1, now_ns);
    struct walk walk = walk_of(set);
    for (struct shard *shard; (shard = walk_next(&walk));)
        stamp = MAX(stamp, shard->log_stamp + 1);
    walk = walk_of(set);
    for (struct shard *shard; (shard = walk_next(&walk));)
        shard->log_stamp = stamp;
    set->record.stamp = stamp;
}

void lockset_release(struct lockset *set)
{
    bool is_logged = set->record.command_count;
    if (unlikely(is_logged)) {
        if (core_count > 1)
            stamp_record(set);
        log_record_commit(&set->record);
    }
    unlock_before(set, NULL);
    lockset_clear(set);
    if (unlikely(is_logged))
        change_note_committed();
}

void lockset_move(struct lockset *into, struct lockset *from)
{
    struct walk walk = walk_of(from);
    for (struct shard *shard; (shard = walk_next(&walk));) {
        lockset_add(into, shard);
        shard->holder = into;
    }
    struct log_record empty = into->record;
    into->record = from->record;
    from->record = empty;
    lockset_clear(from);
}

void lockset_free(struct lockset *set)
{
    buffer_free(&set->record.text);
}

OUT_OF_LINE bool lockset_acquire_starved(struct lockset *set, const void *seeker)
{
    const void *holder = LOAD_RELAXED(token.holder);
    if (holder != seeker &&
        (holder || !__atomic_compare_exchange_n(&token.holder, &holder, seeker, false,
                                                __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)))
        return lockset_try(set);

    bool complete = true;
    int spins_left = SPINS_MAX;
    struct walk walk = walk_of(set);
    for (struct shard *shard; (shard = walk_next(&walk));) {
        if (contains(&token.gathered, shard->index) || lock(shard, &token.gathered, &spins_left))
            lockset_add(&token.gathered, shard);
        else
            complete = false;
    }
    if (!complete)
        return false;
    walk = walk_of(&token.gathered);
    for (struct shard *shard; (shard = walk_next(&walk));) {
        lockset_add(set, shard);
        shard->holder = set;
    }
    lockset_clear(&token.gathered);
    STORE_RELEASE(token.holder, NULL);
    return true;
}

OUT_OF_LINE void lockset_give_up(const void *seeker)
{
    if (LOAD_RELAXED(token.holder) != seeker)
        return;
    lockset_release(&token.gathered);
    STORE_RELEASE(token.holder, NULL);
}

bool shard_is_held(const struct shard *shard)
{
    bool is_locked = LOAD_RELAXED(shard->sequence) & 1;
#ifdef SANITIZED
    return is_locked && shard->holding_thread == &single;
#else
    return is_locked;
#endif
}

bool all_shards_are_held(void)
{
    for (unsigned i = 0; i < shard_count; i++)
        if (!shard_is_held(&shards[i]))
            return false;
    return true;
}

bool shard_try_lock(struct shard *shard)
{
    assert(!single.words_in_use);
    int spins_left = SPINS_MAX / 8;
    if (!lock(shard, &single, &spins_left))
        return false;
    lockset_add(&single, shard);
    return true;
}

void shard_unlock(struct shard *shard)
{
    assert(shard->holder == &single);
    lockset_release(&single);
}

void shard_lock_forget_thread(void)
{
    lockset_free(&single);
}
