#include "core/durability/snapshot/walk.h"

#include "core/durability/rdb/writer.h"
#include "core/durability/snapshot/snapshot.h"
#include "core/runtime/core.h"
#include "core/runtime/module.h"
#include "core/runtime/task.h"
#include "core/store/keyspace/key.h"
#include "core/store/keyspace/lockset.h"

enum {
    CHUNK_BYTES = 64 * 1024,
    CHUNK_SLACK_BYTES = 8 * 1024,
    SHARED_STRING_BYTES_MIN = 64 * 1024, /* such a string is not copied, but held */
    STEP_BUDGET = 192, /* in elements, or about as much as those of 64 bytes take */
    BYTES_PER_ELEMENT = 64,
};

/* A shard's part of the walk. It changes under the shard's lock. */
struct leg {
    struct chunk chunk;
    struct partition **partitions; /* by database; NULL once walked */
    unsigned db;
    uint64_t cursor;
    /* A collection that takes several steps is written to a chunk of its own. */
    const void *large_object;
    struct chunk large_chunk;
    struct rdb_cursor large_cursor;
    bool is_finished;
} CACHE_ALIGNED;

/* These stay until the next cut, since a core looks at its own legs without a lock. */
static struct leg *legs;
static unsigned db_count, legs_left;

static struct {
    unsigned legs_left;
} CACHE_ALIGNED walkers[CORES_MAX];

static struct rdb_writer writer_for(struct chunk *chunk, unsigned db, bool may_compress)
{
    bool is_new = !chunk->text.length;
    if (unlikely(is_new || chunk->last_db != db)) {
        rdb_put_byte(&chunk->text, RDB_SELECT);
        rdb_put_length(&chunk->text, db);
        chunk->last_db = db;
    }
    if (unlikely(is_new)) {
        chunk->first_db = db;
        chunk->select_bytes = (unsigned)chunk->text.length;
    }
    return (struct rdb_writer){.out = &chunk->text, .may_compress = may_compress};
}

static void write_item(struct chunk *chunk, const struct item *item, unsigned db, bool may_compress)
{
    struct rdb_writer writer = writer_for(chunk, db, may_compress);
    rdb_put_key(&writer, item);
    if (item_is_inline(item) || item_type(item) != TYPE_STRING ||
        item_string(item).length < SHARED_STRING_BYTES_MIN) {
        rdb_put_value(&writer, item);
    } else {
        blob_hold(chunk->tail = item_object(item));
        rdb_put_length(&chunk->text, chunk->tail->length);
    }
    if (unlikely(chunk->text.length > CHUNK_BYTES - CHUNK_SLACK_BYTES || chunk->tail))
        stream_add_chunk(chunk);
}

/* True once all of it is written. */
static bool continue_large(struct leg *leg, const struct item *item, size_t budget,
                           bool may_compress)
{
    struct rdb_writer writer = {.out = &leg->large_chunk.text, .may_compress = may_compress};
    if (stream_pace() != WALK_DISCARDS &&
        !rdb_put_elements(&writer, item, &leg->large_cursor, budget))
        return false;
    stream_add_chunk(&leg->large_chunk);
    leg->large_object = NULL;
    return true;
}

static void begin_large(struct leg *leg, const struct item *item)
{
    struct rdb_writer writer = writer_for(&leg->large_chunk, leg->db, false);
    rdb_put_key(&writer, item);
    leg->large_object = item_object(item);
    leg->large_cursor = (struct rdb_cursor){0};
}

static bool is_begun(const struct leg *leg, const struct item *item)
{
    return unlikely(leg->large_object) && !item_is_inline(item) &&
           item_object(item) == leg->large_object;
}

/* A client is waiting, so nothing is compressed. */
static void preserve(const struct key *key)
{
    struct leg *leg = &legs[key->shard->index];
    if (is_begun(leg, key->item))
        continue_large(leg, key->item, SIZE_MAX, false);
    else if (stream_pace() != WALK_DISCARDS)
        write_item(&leg->chunk, key->item, shard_partition(key->shard, key->db)->snapshot_db,
                   false);
}

static void follow_move(const struct shard *shard, const void *from, const void *to)
{
    if (legs[shard->index].large_object == from)
        legs[shard->index].large_object = to;
}

CHANGE_LISTENER(LISTENER_SNAPSHOT, .preserve = preserve, .moved = follow_move,
                .has_room = snapshot_has_room)

struct step {
    struct leg *leg;
    size_t spent;
    bool writes, may_compress;
    bool has_left_items; /* the bucket must be visited again */
};

static bool write_collection(struct step *step, const struct item *item)
{
    struct leg *leg = step->leg;
    size_t count = rdb_element_count(item);
    if (step->spent >= STEP_BUDGET)
        return false;
    step->spent += count;
    if (count > STEP_BUDGET && !leg->large_object)
        begin_large(leg, item);
    if (is_begun(leg, item))
        return continue_large(leg, item, STEP_BUDGET, step->may_compress);
    /* It is small; or, rarely, a resize has put it before the large one that is begun. */
    write_item(&leg->chunk, item, leg->db, step->may_compress);
    return true;
}

static void visit_item(struct item *item, void *context)
{
    struct step *step = context;
    if (item_field(item, ITEM_EPOCH_SHIFT, 1) == change_epoch)
        return;
    if (!step->writes) {
        if (is_begun(step->leg, item))
            continue_large(step->leg, item, 0, false);
    } else if (likely(item_type(item) == TYPE_STRING)) {
        step->spent += 1 + item_string(item).length / BYTES_PER_ELEMENT;
        write_item(&step->leg->chunk, item, step->leg->db, step->may_compress);
    } else if (!write_collection(step, item)) {
        step->has_left_items = true;
        return;
    }
    item_set_field(item, ITEM_EPOCH_SHIFT, 1, change_epoch);
}

static void take_step(struct leg *leg, bool writes)
{
    struct step step = {.leg = leg, .spent = 0, .writes = writes, .may_compress = rdb_compresses()};
    for (; leg->db < db_count && step.spent < STEP_BUDGET && !step.has_left_items; step.spent++) {
        struct partition *partition = leg->partitions[leg->db];
        uint64_t next =
            partition ? keymap_scan(&partition->table, leg->cursor, visit_item, &step) : KEYMAP_END;
        if (step.has_left_items || (leg->cursor = next) < KEYMAP_END)
            continue;
        if (partition)
            partition_release(partition);
        leg->partitions[leg->db++] = NULL;
        leg->cursor = 0;
    }
    if ((leg->is_finished = leg->db == db_count))
        stream_add_chunk(&leg->chunk);
}

static void finish_leg(void)
{
    __atomic_fetch_sub(&walkers[core_index()].legs_left, 1, __ATOMIC_RELAXED);
    if (__atomic_sub_fetch(&legs_left, 1, __ATOMIC_ACQ_REL) > 0)
        return;
    change_listen(LISTENER_SNAPSHOT, false);
    stream_end_walk();
}

/* The shards take turns, so that none stays locked for long. */
static uint64_t walk_own_shards(void)
{
    static _Thread_local unsigned turn;
    for (unsigned skipped = 0; LOAD_ACQUIRE(walkers[core_index()].legs_left);) {
        enum walk_pace pace = stream_pace();
        if (pace == WALK_PAUSES)
            break;
        unsigned index = core_index() * SHARDS_PER_CORE + ++turn % SHARDS_PER_CORE;
        if (legs[index].is_finished || !shard_try_lock(&shards[index])) {
            if (++skipped == SHARDS_PER_CORE)
                return this_core.now_ns + TASK_RETRY_NS;
            continue;
        }
        skipped = 0;
        take_step(&legs[index], pace == WALK_WRITES);
        shard_unlock(&shards[index]);
        if (legs[index].is_finished)
            finish_leg();
        if (slice_is_over())
            return TASK_AGAIN;
    }
    return NEVER_NS;
}
TASK(TASK_SNAPSHOT_SCAN, .run = walk_own_shards)

int walk_percent(void)
{
    unsigned left = LOAD_RELAXED(legs_left);
    return left ? (int)(100 * (shard_count - left) / shard_count) : -1;
}

void walk_resume(void)
{
    task_wake_everywhere(TASK_SNAPSHOT_SCAN);
}

static void free_legs(void)
{
    memory_free(MEMORY_BUFFERS, legs);
    legs = NULL;
}

bool walk_begin(void)
{
    assert(all_shards_are_held());
    free_legs();
    db_count = databases_used;
    size_t bytes = shard_count * (sizeof *legs + db_count * sizeof(struct partition *));
    if (!(legs = memory_alloc_aligned(MEMORY_BUFFERS, roundup(bytes, (size_t)CACHE_LINE))))
        return false;
    struct partition **partitions = (struct partition **)(legs + shard_count);
    for (unsigned i = 0; i < shard_count; i++, partitions += db_count) {
        legs[i] = (struct leg){.partitions = partitions};
        for (unsigned db = 0; db < db_count; db++) {
            if ((partitions[db] = shard_partition(&shards[i], db))) {
                partition_hold(partitions[db]);
                partitions[db]->snapshot_db = db;
            }
        }
    }
    change_epoch ^= 1;
    change_listen(LISTENER_SNAPSHOT, true);
    STORE_RELAXED(legs_left, shard_count);
    for (unsigned core = 0; core < core_count; core++)
        STORE_RELEASE(walkers[core].legs_left, SHARDS_PER_CORE);
    walk_resume();
    return true;
}

/* Other cores may still be preserving, but that touches only the chunks, which `stop` frees. */
static void detach(void)
{
    if (!__atomic_exchange_n(&walkers[core_index()].legs_left, 0, __ATOMIC_ACQUIRE))
        return;
    for (unsigned i = 0; i < SHARDS_PER_CORE; i++) {
        struct leg *leg = &legs[core_index() * SHARDS_PER_CORE + i];
        for (unsigned db = leg->db; db < db_count; db++)
            if (leg->partitions[db])
                partition_release(leg->partitions[db]);
    }
}

static void stop(void)
{
    change_listen(LISTENER_SNAPSHOT, false);
    for (unsigned i = 0; legs && i < shard_count; i++) {
        buffer_free(&legs[i].chunk.text);
        buffer_free(&legs[i].large_chunk.text);
    }
    free_legs();
}
MODULE(snapshot, .detach = detach, .stop = stop)
