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
    TTL_RIVALS = 3,
    RARE_SHARE = 4, /* with fewer volatile keys than one in so many, the wheel finds them faster */
    STEPS_PER_CENSUS = 256,
};

/* The hand's angle (core/store/keyspace/keymap_sweep.h). Every table's own hand follows it, so a
 * key in any shard or database is looked at as often as any other. */
static uint64_t hand CACHE_ALIGNED;

static _Thread_local struct {
    uint64_t keys, candidates;
    int64_t at_ms;
    unsigned steps_left;
    enum policy policy;
} census;

struct place {
    struct shard *shard;
    unsigned db;
    enum policy policy;
};

static void take_census(enum policy policy)
{
    census = (typeof(census)){.at_ms = this_core.unix_ms, .policy = policy};
    for (unsigned db = 0; db < LOAD_RELAXED(databases_used); db++) {
        struct database_size size = database_size(db, 0, shard_count);
        census.keys += size.keys;
        census.candidates += policy_is_volatile(policy) ? size.volatile_keys : size.keys;
    }
    census.steps_left = (unsigned)MIN(census.candidates, STEPS_PER_CENSUS);
    usage_set_key_count(census.candidates);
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

/* The hand ends a probation too, in case the core whose queue has the key no longer writes. */
static void cool_or_evict(const struct place *place, struct item *item)
{
    unsigned heat = policy_tracks_usage(place->policy) ? usage_of(item) : 0;
    if (!is_candidate(place, item))
        return;
    if (heat == 0)
        evict(place, item);
    else
        item_set_field(item, ITEM_USAGE_SHIFT, ITEM_USAGE_MASK,
                       heat & USAGE_ON_PROBATION ? heat & USAGE_USES_MAX : heat - 1);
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

/* May be NULL. Eviction leaves orphans, which are dropped here lest they crowd out the rest. */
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

/* A shard may have run out of keys that die soon, so its best must beat the last few shards'. */
static bool beats_its_rivals(int64_t deadline_ms)
{
    static _Thread_local int64_t rivals_ms[TTL_RIVALS];
    static _Thread_local unsigned turn;
    bool beats = true;
    for (int i = 0; i < TTL_RIVALS; i++)
        beats &= deadline_ms <= rivals_ms[i];
    rivals_ms[++turn % TTL_RIVALS] = deadline_ms;
    return beats;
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
    if (soonest && beats_its_rivals(item_deadline_ms(soonest)))
        evict(place, soonest);
}

static void sweep(struct place *place, struct partition *partition, uint64_t angle)
{
    if (policy_is_volatile(place->policy) &&
        partition->volatile_count < partition->table.count / RARE_SHARE) {
        struct item *item = sample_volatile(partition);
        if (item)
            cool_or_evict(place, item);
        return;
    }
    /* A hand that is far behind skips whole laps only, or it might always skip the same keys. */
    uint64_t *own = &partition->eviction_hand, lag = angle - *own;
    if ((int64_t)lag > (int64_t)KEYMAP_LAP)
        *own += (lag - 1) / KEYMAP_LAP * KEYMAP_LAP;
    struct item *items[KEYMAP_SWEEP_ITEMS_MAX];
    size_t count = keymap_sweep(&partition->table, own, angle, items);
    for (size_t i = 0; i < count; i++)
        cool_or_evict(place, items[i]);
}

static void sweep_next_shard(enum policy policy)
{
    static _Thread_local unsigned turn;
    struct place place = {.shard = &shards[++turn % shard_count], .db = 0, .policy = policy};
    uint64_t stride =
        KEYMAP_LAP * KEYS_PER_SWEEP / MAX(census.keys, (uint64_t)shard_count * KEYS_PER_SWEEP);
    uint64_t angle = __atomic_add_fetch(&hand, stride + 1, __ATOMIC_RELAXED);
    if (!shard_try_lock(place.shard))
        return;
    if (policy == POLICY_VOLATILE_TTL) {
        evict_soonest(&place);
    } else {
        for (; place.db < LOAD_RELAXED(databases_used); place.db++) {
            struct partition *partition = shard_partition(place.shard, place.db);
            if (partition)
                sweep(&place, partition, angle);
        }
    }
    shard_unlock(place.shard);
}

bool victim_evict_some(void)
{
    enum policy policy = policy_now();
    if (policy == POLICY_NONE)
        return false;
    if (census.steps_left == 0 || census.at_ms != this_core.unix_ms || census.policy != policy)
        take_census(policy);
    if (census.candidates == 0)
        return false;
    census.steps_left--;
    struct probationer oldest;
    if (policy_tracks_usage(policy) && usage_take_probationer(&oldest))
        end_probation(oldest, policy);
    else
        sweep_next_shard(policy);
    return true;
}
