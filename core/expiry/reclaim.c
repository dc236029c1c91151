#include "core/expiry/reclaim.h"

#include "core/keyspace/key.h"
#include "core/keyspace/value_type.h"
#include "core/stats/info.h"
#include "core/worker/core.h"

enum {
    HINTS_PER_STEP = 256,
    PREFETCH_DISTANCE = 12,
    HINTS_PER_COSTLY_STEP = 16, /* once a step has met a collection, or a large string */
    BUCKETS_PER_STEP = 16,
    RETRY_MS = 100, /* after memory has run out */
};

static struct histogram lags_us[CORES_MAX];

QUANTILE_METRICS(expiry_lag, "stats", lags_us, "time from a key's deadline to its reclaiming")
METRIC(expiry_rebuilds, "stats", METRIC_COUNTER,
       "Times that a shard's expires table was made anew, to be rid of hints for deleted keys.")

struct place {
    struct shard *shard;
    struct partition *partition;
    unsigned db;
    bool out_of_memory;
    /* The latest keys to be reclaimed, which share a deadline. */
    int64_t run_deadline_ms;
    uint64_t run_length;
};

/* Whether this core's last step freed anything beyond slots. */
static _Thread_local bool is_costly;

static void end_run(struct place *place)
{
    if (place->run_length)
        histogram_add(&lags_us[this_core.index],
                      (uint64_t)(this_core.unix_us - place->run_deadline_ms * 1000),
                      place->run_length);
    place->run_length = 0;
}

OUT_OF_LINE static int64_t look_at_parts(const struct place *place, struct item *item)
{
    int64_t first_ms = item_first_deadline_ms(item);
    if (!first_ms || first_ms >= this_core.unix_ms)
        return first_ms;
    struct key key;
    key_of_item(&key, place->shard, place->db, item);
    is_costly = true;
    value_types[item_type(item)]->expire_parts(&key, this_core.unix_ms);
    return key.item ? item_first_deadline_ms(key.item) : 0;
}

/* Removes what is dead of the key. Returns when to look at it again; 0 for never. */
static int64_t look_at(struct place *place, struct item *item, uint32_t hash,
                       struct keymap_spot spot)
{
    int64_t deadline_ms = item_deadline_ms(item);
    if (!deadline_ms || deadline_ms >= this_core.unix_ms)
        return item_type(item) == TYPE_STRING ? deadline_ms : look_at_parts(place, item);
    if (unlikely(deadline_ms != place->run_deadline_ms))
        end_run(place);
    place->run_deadline_ms = deadline_ms;
    place->run_length++;
    if (unlikely(!item_is_inline(item)))
        is_costly = true;
    key_expire(&(struct key){item_key(item), item, place->shard, hash, place->db, spot});
    return 0;
}

OUT_OF_LINE static void file(struct place *place, uint32_t hash, int64_t deadline_ms)
{
    if (!wheel_add(&place->partition->wheel, hash, deadline_ms, this_core.unix_ms))
        place->out_of_memory = true;
}

/* A hint is filed again at most once, for the keys that truly have its hash, so hints never
 * multiply. */
static void follow_to(struct place *place, uint32_t hash, struct item **items, size_t count,
                      struct keymap_spot spot)
{
    int64_t again_ms = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t next_ms = look_at(place, items[i], hash, spot);
        if (next_ms && (!again_ms || next_ms < again_ms) && keymap_hash_of(items[i]) == hash)
            again_ms = next_ms;
    }
    if (again_ms)
        file(place, hash, again_ms);
}

OUT_OF_LINE static void follow_to_all_matches(struct place *place, uint32_t hash)
{
    struct item *items[KEYMAP_MATCHES_MAX];
    size_t count = keymap_matches(&place->partition->table, hash, items);
    follow_to(place, hash, items, count, (struct keymap_spot){0});
}

/* Each hint costs two cache misses, the bucket and the item. They are asked for some hints ahead,
 * and arrive while earlier keys are being removed. */
HOT_PATH static size_t follow_hints(struct place *place)
{
    const struct keymap *table = &place->partition->table;
    uint32_t hashes[HINTS_PER_STEP];
    struct {
        struct probe home;
        struct keymap_spot spot;
        struct item *item;
    } leads[HINTS_PER_STEP];
    size_t count = wheel_take(&place->partition->wheel, this_core.unix_ms, hashes,
                              is_costly ? HINTS_PER_COSTLY_STEP : HINTS_PER_STEP);
    is_costly = false;
    for (size_t first = 0; table->count && first < count + 2 * (size_t)PREFETCH_DISTANCE; first++) {
        size_t second = first - PREFETCH_DISTANCE, third = second - PREFETCH_DISTANCE;
        if (first < count) {
            leads[first].home = keymap_prefetch_bucket(table, hashes[first]);
            keymap_prefetch_probe(leads[first].home, 1); /* where a full bucket overflows */
        }
        if (second < count)
            leads[second].item = keymap_prefetch_sole_match(table, leads[second].home,
                                                            hashes[second], &leads[second].spot);
        if (third >= count)
            continue;
        if (likely(leads[third].item && keymap_spot_is_taken(leads[third].spot)))
            follow_to(place, hashes[third], &leads[third].item, 1, leads[third].spot);
        else
            follow_to_all_matches(place, hashes[third]);
    }
    end_run(place);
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
    for (int i = 0; i < BUCKETS_PER_STEP && partition->rebuild_cursor < KEYMAP_END; i++)
        partition->rebuild_cursor =
            keymap_scan(&partition->table, partition->rebuild_cursor, refile, place);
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
    struct place place = {shard};
    *due_ms = INT64_MAX;
    for (unsigned db = 0; db < LOAD_RELAXED(databases_used); db++) {
        struct partition *partition = shard_partition(shard, db);
        if (due_ms_of(partition) < *due_ms) {
            *due_ms = due_ms_of(partition);
            place = (struct place){shard, partition, db};
        }
    }
    return place;
}

size_t reclaim_step(struct shard *shard)
{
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
