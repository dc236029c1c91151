#include "core/store/eviction/victim.h"

#include "core/runtime/core.h"
#include "core/store/eviction/usage.h"
#include "core/store/keyspace/database.h"
#include "core/store/keyspace/keymap_sweep.h"
#include "core/store/keyspace/lockset.h"
#include "core/store/keyspace/value_type.h"

enum {
    KEYS_PER_SWEEP = 8,
    TTL_SAMPLES = 8,
    TTL_RECENT_SHARDS = 3,
    RARE_SHARE = 4, /* if under 1/4 of the keys are volatile, the wheel finds them faster */
    STEPS_PER_COUNT = 256,
};

/* The position of the global clock hand (core/store/keyspace/keymap_sweep.h). Each keymap's own
 * hand follows it, so keys in all shards and databases are examined equally often. */
static uint64_t hand CACHE_ALIGNED;

static _Thread_local struct {
    uint64_t keys, candidates;
    int64_t at_ms;
    unsigned steps_left;
    enum policy policy;
} counts;

struct place {
    struct shard *shard;
    unsigned db;
    enum policy policy;
};

static void count_keys(enum policy policy)
{
    counts = (typeof(counts)){.at_ms = this_core.unix_ms, .policy = policy};
    for (unsigned db = 0; db < LOAD_RELAXED(databases_used); db++) {
        struct database_size size = database_size(db, 0, shard_count);
        counts.keys += size.keys;
        counts.candidates += policy_is_volatile(policy) ? size.volatile_keys : size.keys;
    }
    counts.steps_left = (unsigned)MIN(counts.candidates, STEPS_PER_COUNT);
    usage_set_key_count(counts.candidates);
}

static bool is_candidate(const struct place *place, const struct item *item)
{
    return !policy_is_volatile(place->policy) || item_deadline_ms(item);
}

static void evict(const struct place *place, struct item *item)
{
    struct key key;
    key_of_item(&key, place->shard, place->db, item);
    if (usage_of(item) == USAGE_ON_PROBATION)
        usage_leave_ghost(&key);
    if (item_is_expired(item, this_core.unix_ms))
        key_expire(&key);
    else
        key_evict(&key);
}

/* The clock hand also ends a probation, in case the core whose queue holds the key has stopped
 * writing. */
static void age_or_evict(const struct place *place, struct item *item)
{
    unsigned usage = policy_tracks_usage(place->policy) ? usage_of(item) : 0;
    if (!is_candidate(place, item))
        return;
    if (usage == 0)
        evict(place, item);
    else
        item_set_field(item, ITEM_USAGE_SHIFT, ITEM_USAGE_MASK,
                       usage & USAGE_ON_PROBATION ? usage & USAGE_USES_MAX : usage - 1);
}

static void end_probation(struct probationer probationer, enum policy policy)
{
    struct place place = {
        .shard = &shards[probationer.shard], .db = probationer.db, .policy = policy};
    if (!shard_try_lock(place.shard))
        return;
    const struct partition *partition = shard_partition(place.shard, place.db);
    struct item *items[KEYMAP_MATCHES_MAX];
    size_t count = partition ? keymap_matches(&partition->table, probationer.hash, items) : 0;
    for (size_t i = 0; i < count; i++) {
        if (usage_of(items[i]) == USAGE_ON_PROBATION && is_candidate(&place, items[i]))
            evict(&place, items[i]);
        else if (usage_of(items[i]) & USAGE_ON_PROBATION)
            item_set_field(items[i], ITEM_USAGE_SHIFT, ITEM_USAGE_MASK, 0);
    }
    shard_unlock(place.shard);
}

/* Returns a random key with a deadline, or NULL. Eviction leaves stale entries in the wheel. They
 * are dropped here, so that they do not crowd out the valid ones. */
static struct item *sample_volatile(struct partition *partition)
{
    if (!partition || partition->wheel.entry_count == 0)
        return NULL;
    struct item *items[KEYMAP_MATCHES_MAX];
    struct wheel_sample sample = wheel_sample(&partition->wheel, &this_core.random);
    size_t count = keymap_matches(&partition->table, sample.hash, items);
    if (count == 0)
        wheel_drop(&partition->wheel, sample);
    while (count > 0)
        if (item_deadline_ms(items[--count]))
            return items[count];
    return NULL;
}

/* A shard may have run out of keys that expire soon. So its best candidate is evicted only if it
 * expires no later than those of the last few shards. */
static bool is_sooner_than_recent(int64_t deadline_ms)
{
    static _Thread_local int64_t recent_ms[TTL_RECENT_SHARDS];
    static _Thread_local unsigned rotation;
    bool is_sooner = true;
    for (int i = 0; i < TTL_RECENT_SHARDS; i++)
        is_sooner &= deadline_ms <= recent_ms[i];
    recent_ms[++rotation % TTL_RECENT_SHARDS] = deadline_ms;
    return is_sooner;
}

static void evict_soonest(struct place *place)
{
    struct item *soonest = NULL;
    for (unsigned db = 0; db < LOAD_RELAXED(databases_used); db++) {
        for (int i = 0; i < TTL_SAMPLES; i++) {
            struct item *item = sample_volatile(shard_partition(place->shard, db));
            if (item && (!soonest || item_deadline_ms(item) < item_deadline_ms(soonest))) {
                soonest = item;
                place->db = db;
            }
        }
    }
    if (soonest && is_sooner_than_recent(item_deadline_ms(soonest)))
        evict(place, soonest);
}

static void sweep(struct place *place, struct partition *partition, uint64_t position)
{
    if (policy_is_volatile(place->policy) &&
        partition->volatile_count < partition->table.count / RARE_SHARE) {
        struct item *item = sample_volatile(partition);
        if (item)
            age_or_evict(place, item);
        return;
    }
    /* A hand that is far behind skips only whole cycles, or it might always skip the same keys. */
    uint64_t *own = &partition->eviction_hand, lag = position - *own;
    if ((int64_t)lag > (int64_t)KEYMAP_SWEEP_CYCLE)
        *own += (lag - 1) / KEYMAP_SWEEP_CYCLE * KEYMAP_SWEEP_CYCLE;
    struct item *items[KEYMAP_SWEEP_ITEMS_MAX];
    size_t count = keymap_sweep(&partition->table, own, position, items);
    for (size_t i = 0; i < count; i++)
        age_or_evict(place, items[i]);
}

static void sweep_next_shard(enum policy policy)
{
    static _Thread_local unsigned rotation;
    struct place place = {.shard = &shards[++rotation % shard_count], .db = 0, .policy = policy};
    uint64_t stride = KEYMAP_SWEEP_CYCLE * KEYS_PER_SWEEP /
                      MAX(counts.keys, (uint64_t)shard_count * KEYS_PER_SWEEP);
    uint64_t position = __atomic_add_fetch(&hand, stride + 1, __ATOMIC_RELAXED);
    if (!shard_try_lock(place.shard))
        return;
    if (policy == POLICY_VOLATILE_TTL) {
        evict_soonest(&place);
    } else {
        for (; place.db < LOAD_RELAXED(databases_used); place.db++) {
            struct partition *partition = shard_partition(place.shard, place.db);
            if (partition)
                sweep(&place, partition, position);
        }
    }
    shard_unlock(place.shard);
}

bool victim_evict_some(void)
{
    enum policy policy = policy_now();
    if (policy == POLICY_NONE)
        return false;
    if (counts.steps_left == 0 || counts.at_ms != this_core.unix_ms || counts.policy != policy)
        count_keys(policy);
    if (counts.candidates == 0)
        return false;
    counts.steps_left--;
    struct probationer oldest;
    if (policy_tracks_usage(policy) && usage_take_probationer(&oldest))
        end_probation(oldest, policy);
    else
        sweep_next_shard(policy);
    return true;
}
