#include "core/store/keyspace/defrag.h"

#include "core/runtime/core.h"
#include "core/runtime/module.h"
#include "core/runtime/stats/metric.h"
#include "core/runtime/task.h"
#include "core/store/expiry/expiry.h"
#include "core/store/heap/blocks.h"
#include "core/store/keyspace/change.h"
#include "core/store/keyspace/key.h"
#include "core/store/keyspace/value_type.h"
#include "core/store/keyspace/walk.h"

enum {
    ITEMS_PER_STEP_MAX = 128, /* any more in those buckets wait for another round */
    HOLES_TOLERATED = 32,     /* one part in so many of the data, if that is more than below */
    LEAST_YIELD = 8,          /* one part in so many of what the round set out to gain */
    REST_PER_FAILURE = 8,     /* after a round that freed little: so many times its length */
};
#define HOLE_BYTES_TOLERATED (2 * MIB)
/* Holes often fill again at once, or their pages go on emptying: let them settle. */
#define SETTLE_NS (100 * NS_PER_MS)

METRIC(repack_rounds, "stats", METRIC_COUNTER,
       "Number of defragmentation passes, which move values out of sparse pages to free them.")

enum stage { STAGE_NONE, STAGE_DRAINING, STAGE_WALKING, STAGE_RESTORING };
enum outcome { WORK_DONE, WORK_BLOCKED, WORK_NONE };

static struct {
    enum stage stage;
    unsigned number, walks_unclaimed, walks_left; /* two for each shard: all wheels, then tables */
    uint64_t rest_until_ns;
    bool has_news;
    bool has_enough; /* the walks that are left are passed over */
    bool is_steered; /* a lock: for the rest, and for any stage but the walk */
    uint64_t start_ns;
    size_t pages_drained, pages_restored;
} rounds;

static _Thread_local struct shard_walk walk; /* its shard is NULL while this core has no walk */

static _Thread_local struct {
    bool is_in_wheels;
    unsigned round_number;
    uint64_t look_ns;
    /* Collections that take more than a step. One that has gone meanwhile is passed over. */
    struct unfinished {
        uint32_t hash, cursor;
    } unfinished[ITEMS_PER_STEP_MAX];
    size_t unfinished_count;
} own;

/* ---- Under a shard's lock */

static void move_value(struct item *item)
{
    void *object = item_object(item);
    enum item_type type = item_type(item);
    if (blocks_is_draining(object) &&
        (type != TYPE_STRING || LOAD_ACQUIRE(((struct blob *)object)->refcount) == 1)) {
        void *moved = blocks_move(object);
        change_note_moved(walk.shard, object, moved);
        item_set_object(item, object = moved);
    }
    uint32_t cursor = type == TYPE_STRING ? 0 : value_types[type]->move_parts(object, 0);
    if (cursor)
        own.unfinished[own.unfinished_count++] =
            (struct unfinished){.hash = keymap_hash_of(item), .cursor = cursor};
}

static bool must_move_name(const struct item *item)
{
    return item_key(item).length > ITEM_INLINE_KEY_MAX && blocks_is_draining(item_key(item).data);
}

struct gathering {
    struct item *items[ITEMS_PER_STEP_MAX];
    size_t count;
};

static void gather(struct item *item, void *context)
{
    struct gathering *gathering = context;
    if (!item_is_inline(item))
        __builtin_prefetch(item_object(item));
    if (gathering->count < ITEMS_PER_STEP_MAX && (!item_is_inline(item) || must_move_name(item)))
        gathering->items[gathering->count++] = item;
}

static void visit_buckets(const struct partition *partition)
{
    struct gathering gathering;
    gathering.count = 0;
    shard_walk_items(&walk, partition, gather, &gathering);
    for (size_t i = 0; i < gathering.count; i++) {
        struct item *item = gathering.items[i];
        if (!item_is_inline(item))
            move_value(item);
        if (must_move_name(item)) {
            struct key key;
            key_of_item(&key, walk.shard, walk.db, item);
            if (!key_relocate(&key))
                return;
        }
    }
}

static void go_on_with_collection(const struct partition *partition)
{
    struct unfinished *last = &own.unfinished[own.unfinished_count - 1];
    struct item *items[KEYMAP_MATCHES_MAX];
    uint32_t next = 0;
    size_t count = partition ? keymap_matches(&partition->table, last->hash, items) : 0;
    for (size_t i = count; i-- > 0 && !next;)
        if (item_type(items[i]) != TYPE_STRING && keymap_hash_of(items[i]) == last->hash)
            next =
                value_types[item_type(items[i])]->move_parts(item_object(items[i]), last->cursor);
    last->cursor = next;
    own.unfinished_count -= !next;
}

/* ---- A round */

static bool claim_walk(void)
{
    unsigned count = LOAD_RELAXED(rounds.walks_unclaimed);
    while (count && !__atomic_compare_exchange_n(&rounds.walks_unclaimed, &count, count - 1, true,
                                                 __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
    }
    walk.shard = count ? &shards[(count - 1) % shard_count] : NULL;
    own.is_in_wheels = count > shard_count;
    return count;
}

static enum outcome end_walk(void)
{
    walk.shard = NULL;
    if (__atomic_sub_fetch(&rounds.walks_left, 1, __ATOMIC_ACQ_REL) == 0)
        STORE_RELEASE(rounds.stage, STAGE_RESTORING);
    return WORK_DONE;
}

static bool visit_wheel(struct shard_walk *at, struct partition *partition)
{
    at->cursor = partition ? wheel_move_chunks(&partition->wheel, (uint32_t)at->cursor) : 0;
    return at->cursor == 0;
}

static bool visit_table(struct shard_walk *at, struct partition *partition)
{
    if (own.unfinished_count)
        go_on_with_collection(partition);
    else
        visit_buckets(partition);
    return !own.unfinished_count && at->cursor == KEYMAP_END;
}

static enum outcome walk_on(void)
{
    if (!shard_walk_step(&walk, own.is_in_wheels ? visit_wheel : visit_table))
        return WORK_BLOCKED;
    return walk.shard ? WORK_DONE : end_walk();
}

static unsigned tables_left(void)
{
    unsigned walks_left = LOAD_RELAXED(rounds.walks_left);
    return MIN(walks_left, shard_count);
}

/* Whether far fewer pages are left than the tables that are left would account for. So where the
 * holes were among the wheels' chunks, no key is looked at. */
static bool has_freed_enough(void)
{
    if (blocks_pages_draining() * shard_count * LEAST_YIELD < rounds.pages_drained * tables_left())
        STORE_RELAXED(rounds.has_enough, true);
    return LOAD_RELAXED(rounds.has_enough);
}

static bool try_to_steer(void)
{
    return !__atomic_exchange_n(&rounds.is_steered, true, __ATOMIC_ACQUIRE);
}

/* A page stays if something that no key leads to is in it, such as what a snapshot still holds. */
static void finish_round(void)
{
    uint64_t length_ns = MAX(this_core.now_ns, rounds.start_ns) - rounds.start_ns;
    if (2 * rounds.pages_restored > rounds.pages_drained)
        STORE_RELAXED(rounds.rest_until_ns, this_core.now_ns + REST_PER_FAILURE * length_ns);
    metric_add(&repack_rounds, 1);
    STORE_RELAXED(rounds.stage, STAGE_NONE);
}

static enum outcome steer(void)
{
    if (!try_to_steer())
        return WORK_BLOCKED;
    enum stage stage = LOAD_ACQUIRE(rounds.stage);
    if (stage == STAGE_DRAINING && blocks_drain_some(&rounds.pages_drained)) {
        STORE_RELAXED(rounds.stage, STAGE_WALKING);
        STORE_RELEASE(rounds.walks_unclaimed, 2 * shard_count);
        task_wake_everywhere(TASK_DEFRAG);
    } else if (stage == STAGE_RESTORING && blocks_restore_some(&rounds.pages_restored)) {
        finish_round();
    }
    STORE_RELEASE(rounds.is_steered, false);
    return WORK_DONE;
}

static enum outcome step(void)
{
    enum stage stage = LOAD_RELAXED(rounds.stage);
    if (stage == STAGE_WALKING && own.round_number != LOAD_RELAXED(rounds.number)) {
        own.round_number = LOAD_RELAXED(rounds.number);
        blocks_reset_cache(true);
    }
    if (walk.shard)
        return walk_on();
    if (claim_walk())
        return has_freed_enough() ? end_walk() : walk_on();
    return stage == STAGE_DRAINING || stage == STAGE_RESTORING ? steer() : WORK_NONE;
}

void defrag_start(int64_t least_gain_bytes)
{
    if (LOAD_RELAXED(rounds.stage) != STAGE_NONE || blocks_free_slot_bytes() < least_gain_bytes ||
        this_core.now_ns < LOAD_RELAXED(rounds.rest_until_ns) || !try_to_steer())
        return;
    if (LOAD_RELAXED(rounds.stage) == STAGE_NONE && blocks_bytes_to_gain() >= least_gain_bytes) {
        rounds.start_ns = this_core.now_ns;
        rounds.pages_drained = rounds.pages_restored = 0;
        STORE_RELAXED(rounds.has_enough, false);
        STORE_RELAXED(rounds.number, rounds.number + 1);
        STORE_RELAXED(rounds.walks_left, 2 * shard_count);
        STORE_RELAXED(rounds.stage, STAGE_DRAINING);
        task_wake(TASK_DEFRAG, core_index());
    }
    STORE_RELEASE(rounds.is_steered, false);
}

void defrag_help(void)
{
    step();
}

struct defrag_progress defrag_progress(void)
{
    unsigned tables = tables_left();
    /* A core may begin on a table while others are still in the last wheels. */
    bool is_long = tables && tables + core_count <= shard_count && !LOAD_RELAXED(rounds.has_enough);
    return (struct defrag_progress){.round = LOAD_RELAXED(rounds.number),
                                    .walks_left = LOAD_RELAXED(rounds.walks_left),
                                    .tables_left = tables,
                                    .is_long = is_long};
}

/* The first core looks at the holes, a while after it has heard of new ones. */
static uint64_t consider_a_round(void)
{
    if (core_index() != 0 || !LOAD_RELAXED(rounds.has_news))
        return NEVER_NS;
    if (!own.look_ns || expiry_is_behind() || LOAD_RELAXED(rounds.stage) != STAGE_NONE)
        own.look_ns = this_core.now_ns + SETTLE_NS;
    own.look_ns = MAX(own.look_ns, LOAD_RELAXED(rounds.rest_until_ns));
    if (this_core.now_ns < own.look_ns)
        return own.look_ns;
    own.look_ns = 0;
    STORE_RELAXED(rounds.has_news, false);
    defrag_start(MAX(HOLE_BYTES_TOLERATED, memory_used(MEMORY_DATA) / HOLES_TOLERATED));
    return NEVER_NS;
}

static uint64_t defrag(void)
{
    enum outcome outcome;
    while ((outcome = step()) == WORK_DONE)
        if (slice_is_over())
            return TASK_AGAIN;
    return outcome == WORK_BLOCKED ? this_core.now_ns + TASK_RETRY_NS : consider_a_round();
}
TASK(TASK_DEFRAG, .run = defrag)

static void note_holes(void)
{
    if (likely(LOAD_RELAXED(rounds.has_news)))
        return;
    STORE_RELAXED(rounds.has_news, true);
    task_wake(TASK_DEFRAG, 0);
}

void defrag_open(void)
{
    rounds = (typeof(rounds)){0};
    blocks_open(note_holes);
}

static void attach(void)
{
    walk = (struct shard_walk){0};
    own = (typeof(own)){0};
    blocks_reset_cache(true);
}

static void detach(void)
{
    blocks_reset_cache(false);
}
MODULE(defrag, .attach = attach, .detach = detach)
