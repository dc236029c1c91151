#include "core/store/expiry/reclaim.h"

#include "core/runtime/core.h"
#include "core/runtime/stats/info.h"
#include "core/store/keyspace/key.h"
#include "core/store/keyspace/lockset.h"
#include "core/store/keyspace/value_type.h"

enum {
    HINTS_PER_STEP = 256,
    GROUP_HINTS = KEY_EXPIRE_MAX,
    HINTS_PER_COSTLY_STEP = 16, /* once a step has met a collection, or a large string */
    BUCKETS_PER_STEP = 16,
    RETRY_MS = 100, /* after memory has run out */
};

static struct histogram lags_us[CORES_MAX];

QUANTILE_METRICS(expiry_lag, "stats", lags_us, "time from a key's expiry to its removal")
METRIC(expiry_rebuilds, "stats", METRIC_COUNTER,
       "Number of times a shard's expires table was rebuilt to drop entries for deleted keys.")

struct place {
    struct shard *shard;
    struct partition *partition;
    unsigned db;
    bool out_of_memory;
};

/* Whether this core's last step freed anything beyond slots. */
static _Thread_local bool is_costly;

static void count_lag(int64_t deadline_ms, size_t count)
{
    histogram_add(&lags_us[core_index()], (uint64_t)(this_core.unix_us - deadline_ms * 1000),
                  count);
}

static bool is_past(int64_t deadline_ms, int64_t now_ms)
{
    return deadline_ms && deadline_ms < now_ms;
}

OUT_OF_LINE static int64_t look_at_parts(const struct place *place, struct item *item)
{
    int64_t first_ms = item_first_deadline_ms(item);
    if (!is_past(first_ms, this_core.unix_ms))
        return first_ms;
    struct key key;
    key_of_item(&key, place->shard, place->db, item);
    is_costly = true;
    value_types[item_type(item)]->expire_parts(&key, this_core.unix_ms);
    return key.item ? item_first_deadline_ms(key.item) : 0;
}

/* Removes what is dead of the key. Returns when to look at it again; 0 for never. */
static int64_t look_at(struct place *place, struct item *item, uint32_t hash)
{
    int64_t deadline_ms = item_deadline_ms(item);
    if (!is_past(deadline_ms, this_core.unix_ms))
        return item_type(item) == TYPE_STRING ? deadline_ms : look_at_parts(place, item);
    count_lag(deadline_ms, 1);
    is_costly |= !item_is_inline(item);
    key_expire(&(struct key){.name = item_key(item),
                             .item = item,
                             .shard = place->shard,
                             .hash = hash,
                             .db = place->db});
    return 0;
}

OUT_OF_LINE static void file(struct place *place, uint32_t hash, int64_t deadline_ms)
{
    if (!wheel_add(&place->partition->wheel, hash, deadline_ms, this_core.unix_ms))
        place->out_of_memory = true;
}

/* A hint is filed again at most once, for the keys that truly have its hash, so hints never
 * multiply. */
static void follow_to(struct place *place, uint32_t hash, struct item **items, size_t count)
{
    int64_t again_ms = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t next_ms = look_at(place, items[i], hash);
        if (next_ms && (!again_ms || next_ms < again_ms) && keymap_hash_of(items[i]) == hash)
            again_ms = next_ms;
    }
    if (again_ms)
        file(place, hash, again_ms);
}

OUT_OF_LINE static void follow_singly(struct place *place, const struct keymap_lookup *lead)
{
    struct item *items[KEYMAP_MATCHES_MAX];
    items[0] = lead->item;
    size_t count = keymap_lookup_is_valid(lead)
                       ? 1
                       : keymap_matches(&place->partition->table, lead->hash, items);
    follow_to(place, lead->hash, items, count);
}

static void expire_together(const struct place *place, struct keymap_lookup *leads, size_t count)
{
    count = key_expire_all(place->shard, place->db, leads, count);
    for (size_t first = 0, end; first < count; first = end) {
        int64_t deadline_ms = item_deadline_ms(leads[first].item);
        for (end = first + 1; end < count && item_deadline_ms(leads[end].item) == deadline_ms;)
            end++;
        count_lag(deadline_ms, end - first);
    }
}

/* Most hints lead straight to a dead key, and those keys go together. */
static void settle_group(struct place *place, struct keymap_lookup *leads, size_t count)
{
    int64_t now_ms = this_core.unix_ms;
    size_t dead_count = count;
    for (size_t i = 0; i < dead_count;) {
        const struct item *item = leads[i].item;
        if (likely(item && is_past(item_deadline_ms(item), now_ms))) {
            if (unlikely(!item_is_inline(item)))
                is_costly = true;
            i++;
        } else {
            struct keymap_lookup other = leads[i];
            leads[i] = leads[--dead_count];
            leads[dead_count] = other;
        }
    }
    if (dead_count)
        expire_together(place, leads, dead_count);
    for (size_t i = dead_count; i < count; i++)
        follow_singly(place, &leads[i]);
}

/* Each hint costs two cache misses, the bucket and the item. They are asked for a group ahead, and
 * arrive while earlier keys are being removed. */
OUT_OF_LINE HOT_PATH static size_t follow_hints(struct place *place)
{
    const struct keymap *table = &place->partition->table;
    uint32_t hashes[HINTS_PER_STEP];
    struct keymap_lookup leads[HINTS_PER_STEP];
    size_t count = wheel_take(&place->partition->wheel, this_core.unix_ms, hashes,
                              is_costly ? HINTS_PER_COSTLY_STEP : HINTS_PER_STEP);
    is_costly = false;
    for (size_t first = 0; table->count && first < count + 2 * (size_t)GROUP_HINTS;
         first += GROUP_HINTS) {
        size_t second = first - GROUP_HINTS, third = second - GROUP_HINTS;
        if (first < count)
            keymap_batch_prefetch(table, hashes + first, MIN(count - first, GROUP_HINTS),
                                  leads + first);
        if (second < count)
            keymap_batch_find(table, leads + second, MIN(count - second, GROUP_HINTS));
        if (third < count)
            settle_group(place, leads + third, MIN(count - third, GROUP_HINTS));
    }
    return count;
}

void reclaim_begin_rebuild(struct partition *partition, int64_t due_ms)
{
    metric_add(&expiry_rebuilds, 1);
    wheel_clear(&partition->wheel);
    partition->rebuild_since_ms = MAX(due_ms, 1);
    partition->rebuild_cursor = partition->part_timed_count = 0;
}

static void refile(struct item *item, void *context)
{
    struct place *place = context;
    int64_t first_ms = item_first_deadline_ms(item);
    if (first_ms)
        file(place, keymap_hash_of(item), first_ms);
    place->partition->part_timed_count += first_ms && !item_deadline_ms(item);
}

static size_t continue_rebuild(struct place *place)
{
    struct partition *partition = place->partition;
    partition->rebuild_cursor = keymap_scan_buckets(&partition->table, partition->rebuild_cursor,
                                                    BUCKETS_PER_STEP, refile, place);
    if (partition->rebuild_cursor == KEYMAP_END)
        partition->rebuild_since_ms = 0;
    return (size_t)BUCKETS_PER_STEP * 4; /* half of its keys, about */
}

static int64_t due_ms_of(struct partition *partition)
{
    int64_t due_ms = partition ? wheel_due_ms(&partition->wheel) : INT64_MAX;
    if (!partition || !partition->rebuild_since_ms)
        return due_ms;
    /* A rebuild does not wait for a clock that has been set back. */
    partition->rebuild_since_ms = MIN(partition->rebuild_since_ms, this_core.unix_ms + RETRY_MS);
    return MIN(due_ms, partition->rebuild_since_ms);
}

static struct place first_due(struct shard *shard, int64_t *due_ms)
{
    struct place place = {.shard = shard};
    *due_ms = INT64_MAX;
    for (unsigned db = 0; db < LOAD_RELAXED(databases_used); db++) {
        struct partition *partition = shard_partition(shard, db);
        if (due_ms_of(partition) < *due_ms) {
            *due_ms = due_ms_of(partition);
            place = (struct place){.shard = shard, .partition = partition, .db = db};
        }
    }
    return place;
}

size_t reclaim_step(struct shard *shard)
{
    DEBUG_ASSERT(shard_is_held(shard));
    int64_t due_ms;
    size_t done = 0;
    struct place place = first_due(shard, &due_ms);
    if (place.partition && due_ms < this_core.unix_ms) {
        if (place.partition->rebuild_since_ms)
            done += continue_rebuild(&place);
        if (wheel_due_ms(&place.partition->wheel) < this_core.unix_ms)
            done += follow_hints(&place);
        if (place.out_of_memory)
            reclaim_begin_rebuild(place.partition, this_core.unix_ms + RETRY_MS);
        first_due(shard, &due_ms);
    }
    STORE_RELAXED(shard->due_ms, due_ms);
    return done;
}

uint64_t reclaim_backlog(const struct shard *shard, int64_t now_ms)
{
    DEBUG_ASSERT(shard_is_held(shard));
    uint64_t backlog = 0;
    for (unsigned db = 0; db < LOAD_RELAXED(databases_used); db++) {
        const struct partition *partition = shard_partition(shard, db);
        backlog += partition ? wheel_backlog(&partition->wheel, now_ms) : 0;
    }
    return backlog;
}

const struct histogram *reclaim_lags_us(unsigned core)
{
    return &lags_us[core];
}
