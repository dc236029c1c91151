#include "core/store/keyspace/lockset.h"

#include <emmintrin.h>

#include "core/runtime/core.h"
#include "core/runtime/host.h"
#include "core/store/keyspace/long_hold.h"

/* A few microseconds, which is longer than a command or a step of background work. */
enum { SPINS_MAX = 256 };
/* A hold counts as long once the holder of the starvation lock has waited this long for it, or has
 * tried this often. */
#define LONG_HOLD_NS NS_PER_MS
enum { LONG_HOLD_TRIES = 1000 };

/* The starvation lock: the requester that holds it, and the shards that it has acquired so far. */
static struct {
    const void *holder;
    struct lockset acquired;
    /* The first shard that it lacks, that shard's sequence number, and when it first saw them. */
    struct shard *awaited;
    uint64_t awaited_sequence, awaited_since_ns;
    unsigned tries; /* since then */
} CACHE_ALIGNED starvation_lock;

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

/* An iterator over a set's shards in ascending order. */
struct iterator {
    const struct lockset *set;
    uint64_t words_left, bits_left;
    unsigned word;
};

static struct iterator iterator_of(const struct lockset *set)
{
    return (struct iterator){.set = set, .words_left = set->words_in_use};
}

static inline struct shard *iterator_next(struct iterator *iterator)
{
    if (!iterator->bits_left) {
        if (!iterator->words_left)
            return NULL;
        iterator->word = (unsigned)__builtin_ctzll(iterator->words_left);
        iterator->words_left &= iterator->words_left - 1;
        iterator->bits_left = iterator->set->words[iterator->word];
    }
    unsigned bit = (unsigned)__builtin_ctzll(iterator->bits_left);
    iterator->bits_left &= iterator->bits_left - 1;
    return &shards[iterator->word * 64 + bit];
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

void lockset_add_set(struct lockset *set, const struct lockset *other)
{
    struct iterator iterator = iterator_of(other);
    for (const struct shard *shard; (shard = iterator_next(&iterator));)
        lockset_add(set, shard);
}

void lockset_clear(struct lockset *set)
{
    set->words_in_use = 0;
}

/* Spins briefly until the sequence is even, which means unlocked. Returns the last value seen. */
static inline uint64_t await_unlocked(const struct shard *shard, int *spins_left)
{
    uint64_t sequence;
    while (unlikely((sequence = LOAD_ACQUIRE(shard->sequence)) & 1) && core_count > 1 &&
           --*spins_left > 0)
        _mm_pause();
    return sequence;
}

bool shard_begin_read(const struct shard *shard, struct seqlock_read *seqlock)
{
    int spins_left = SPINS_MAX;
    *seqlock = (struct seqlock_read){.sequence = &shard->sequence,
                                     .seen = await_unlocked(shard, &spins_left)};
    return !(seqlock->seen & 1);
}

static inline void set_holder(struct shard *shard, struct lockset *holder)
{
    shard->holder = holder;
#ifdef SANITIZED
    shard->holding_thread = &single;
#endif
}

/* Takes one shard's lock. It writes without reading first, because a read would make the cache line
 * travel from another core twice. */
static inline bool lock(struct shard *shard, struct lockset *holder, int *spins_left)
{
    while (unlikely(__atomic_fetch_or(&shard->sequence, 1, __ATOMIC_SEQ_CST) & 1))
        if (await_unlocked(shard, spins_left) & 1)
            return false;
    set_holder(shard, holder);
    return true;
}

static void unlock(struct shard *shard)
{
    shard->holder = NULL;
    STORE_RELEASE(shard->sequence, LOAD_RELAXED(shard->sequence) + 1);
}

/* Unlocks the set's shards that come before `end`, or all of them if `end` is NULL. */
static inline void unlock_before(const struct lockset *set, const struct shard *end)
{
    struct iterator iterator = iterator_of(set);
    for (struct shard *shard; (shard = iterator_next(&iterator)) != end;)
        unlock(shard);
}

bool lockset_try(struct lockset *set)
{
    int spins_left = SPINS_MAX;
    struct iterator iterator = iterator_of(set);
    for (struct shard *shard; (shard = iterator_next(&iterator));) {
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
    struct iterator iterator = iterator_of(set);
    for (struct shard *shard; (shard = iterator_next(&iterator));)
        stamp = MAX(stamp, shard->log_stamp + 1);
    iterator = iterator_of(set);
    for (struct shard *shard; (shard = iterator_next(&iterator));)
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

bool lockset_has(const struct lockset *set, const struct shard *shard)
{
    return contains(set, (unsigned)(shard - shards));
}

bool lockset_has_all(const struct lockset *set)
{
    unsigned count = 0;
    for (struct iterator iterator = iterator_of(set); iterator_next(&iterator);)
        count++;
    return count == shard_count;
}

static void save_key_counts(const struct shard *shard)
{
    for (unsigned db = 0; db < LOAD_RELAXED(databases_used); db++) {
        struct partition *partition = shard_partition(shard, db);
        if (partition)
            STORE_RELEASE(partition->count_before_hold, partition->table.count);
    }
}

void lockset_move(struct lockset *into, struct lockset *from, bool has_changed)
{
    /* A script that holds every shard may flush or swap the partitions that keep the counts. */
    bool is_counted = !has_changed && !lockset_has_all(from);
    struct iterator iterator = iterator_of(from);
    for (struct shard *shard; (shard = iterator_next(&iterator));) {
        lockset_add(into, shard);
        shard->holder = into;
        if (is_counted)
            save_key_counts(shard);
        long_hold_mark(shard, LOAD_RELAXED(shard->sequence),
                       is_counted ? HOLD_OF_COUNTED_SCRIPT : HOLD_OF_SCRIPT);
    }
    struct log_record empty = into->record;
    into->record = from->record;
    from->record = empty;
    lockset_clear(from);
}

void lockset_take_over(struct lockset *set)
{
    struct iterator iterator = iterator_of(set);
    for (struct shard *shard; (shard = iterator_next(&iterator));)
        set_holder(shard, set);
}

void lockset_free(struct lockset *set)
{
    buffer_free(&set->record.text);
}

/* Returns whether the set has shards that are held for long, and tries to reserve those. */
static bool meets_long_hold(const struct lockset *set, const void *requester, unsigned failures)
{
    enum hold_kind ignored =
        long_hold_is_starving(requester) ? HOLD_OF_SLOW_COMMAND : HOLD_IS_BRIEF;
    bool meets = false;
    struct iterator iterator = iterator_of(set);
    for (struct shard *shard; (shard = iterator_next(&iterator));) {
        if (long_hold_kind(shard) > ignored) {
            long_hold_reserve(shard, requester, failures);
            meets = true;
        }
    }
    return meets;
}

/* Marks the shard's hold as long if the starvation lock's holder keeps finding it. */
static void time_hold(struct shard *shard)
{
    uint64_t sequence = LOAD_RELAXED(shard->sequence), now_ns = host.monotonic_ns();
    if (shard != starvation_lock.awaited || sequence != starvation_lock.awaited_sequence) {
        starvation_lock.awaited = shard;
        starvation_lock.awaited_sequence = sequence;
        starvation_lock.awaited_since_ns = now_ns;
        starvation_lock.tries = 0;
    } else if (sequence & 1 && (now_ns - starvation_lock.awaited_since_ns >= LONG_HOLD_NS ||
                                ++starvation_lock.tries >= LONG_HOLD_TRIES)) {
        long_hold_mark(shard, sequence, HOLD_OF_SLOW_COMMAND);
    }
}

static bool take_starvation_lock(const void *requester)
{
    const void *holder = LOAD_RELAXED(starvation_lock.holder);
    return holder == requester ||
           (!holder && __atomic_compare_exchange_n(&starvation_lock.holder, &holder, requester,
                                                   false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED));
}

static void release_starvation_lock(const void *requester)
{
    if (!lockset_keeps_shards(requester))
        return;
    lockset_release(&starvation_lock.acquired);
    starvation_lock.awaited = NULL;
    STORE_RELEASE(starvation_lock.holder, NULL);
}

/* Keeps each shard of the set that is free. Once it has them all, they pass to the set. */
static bool gather(struct lockset *set)
{
    struct shard *lacking = NULL;
    int spins_left = SPINS_MAX;
    struct iterator iterator = iterator_of(set);
    for (struct shard *shard; (shard = iterator_next(&iterator));) {
        if (contains(&starvation_lock.acquired, shard->index) ||
            lock(shard, &starvation_lock.acquired, &spins_left))
            lockset_add(&starvation_lock.acquired, shard);
        else if (!lacking)
            lacking = shard;
    }
    if (lacking) {
        time_hold(lacking);
        return false;
    }
    iterator = iterator_of(&starvation_lock.acquired);
    for (struct shard *shard; (shard = iterator_next(&iterator));) {
        lockset_add(set, shard);
        shard->holder = set;
    }
    lockset_clear(&starvation_lock.acquired);
    return true;
}

OUT_OF_LINE bool lockset_acquire_starved(struct lockset *set, const void *requester,
                                         unsigned failures)
{
    if (meets_long_hold(set, requester, failures)) {
        release_starvation_lock(requester);
        return false;
    }
    if (!(take_starvation_lock(requester) ? gather(set) : lockset_try(set)))
        return false;
    lockset_give_up(requester);
    return true;
}

bool lockset_keeps_shards(const void *requester)
{
    return LOAD_RELAXED(starvation_lock.holder) == requester;
}

OUT_OF_LINE void lockset_give_up(const void *requester)
{
    release_starvation_lock(requester);
    long_hold_cancel(requester);
}

bool lockset_is_reserved(const struct lockset *set)
{
    if (likely(!long_hold_has_reservations()))
        return false;
    struct iterator iterator = iterator_of(set);
    for (struct shard *shard; (shard = iterator_next(&iterator));)
        if (LOAD_RELAXED(shard->is_reserved))
            return true;
    return false;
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
