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
    SHARED_STRING_BYTES_MIN = 64 * 1024, /* such a string is referenced, not copied */
    STEP_BUDGET = 192,                   /* in elements; a string counts as one for each 64 bytes */
    BYTES_PER_ELEMENT = 64,
};

/* The position of the walk in one shard. The shard's lock guards it. */
struct shard_cursor {
    struct chunk chunk;
    struct partition **partitions; /* by database; NULL once walked */
    unsigned db;
    uint64_t bucket;
    /* A collection that takes several steps is written to a chunk of its own. */
    const void *large_object;
    struct chunk large_chunk;
    struct rdb_cursor large_cursor;
    bool is_finished;
} CACHE_ALIGNED;

/* The cursors stay allocated until the next snapshot, because a core reads its own without a
 * lock. */
static struct shard_cursor *cursors;
static unsigned db_count, shards_left;

static struct {
    unsigned shards_left;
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
        snapshot_add_chunk(chunk);
}

/* Writes more of the large collection that has been begun. Returns true once all of it is
 * written. */
static bool continue_large(struct shard_cursor *cursor, const struct item *item, size_t budget,
                           bool may_compress)
{
    struct rdb_writer writer = {.out = &cursor->large_chunk.text, .may_compress = may_compress};
    if (snapshot_walk_mode() != WALK_DISCARDS &&
        !rdb_put_elements(&writer, item, &cursor->large_cursor, budget))
        return false;
    snapshot_add_chunk(&cursor->large_chunk);
    cursor->large_object = NULL;
    return true;
}

static void begin_large(struct shard_cursor *cursor, const struct item *item)
{
    struct rdb_writer writer = writer_for(&cursor->large_chunk, cursor->db, false);
    rdb_put_key(&writer, item);
    cursor->large_object = item_object(item);
    cursor->large_cursor = (struct rdb_cursor){0};
}

static bool is_begun(const struct shard_cursor *cursor, const struct item *item)
{
    return unlikely(cursor->large_object) && !item_is_inline(item) &&
           item_object(item) == cursor->large_object;
}

/* Writes an item that is about to change. A client is waiting, so nothing is compressed. */
static void preserve(const struct key *key)
{
    struct shard_cursor *cursor = &cursors[key->shard->index];
    if (is_begun(cursor, key->item))
        continue_large(cursor, key->item, SIZE_MAX, false);
    else if (snapshot_walk_mode() != WALK_DISCARDS)
        write_item(&cursor->chunk, key->item, shard_partition(key->shard, key->db)->snapshot_db,
                   false);
}

static void follow_move(const struct shard *shard, const void *from, const void *to)
{
    if (cursors[shard->index].large_object == from)
        cursors[shard->index].large_object = to;
}

CHANGE_LISTENER(LISTENER_SNAPSHOT, .preserve = preserve, .moved = follow_move,
                .has_room = snapshot_has_room)

struct step {
    struct shard_cursor *cursor;
    size_t spent;
    bool writes, may_compress;
    bool has_left_items; /* the bucket must be visited again */
};

static bool write_collection(struct step *step, const struct item *item)
{
    struct shard_cursor *cursor = step->cursor;
    size_t count = rdb_element_count(item);
    if (step->spent >= STEP_BUDGET)
        return false;
    step->spent += count;
    if (count > STEP_BUDGET && !cursor->large_object)
        begin_large(cursor, item);
    if (is_begun(cursor, item))
        return continue_large(cursor, item, STEP_BUDGET, step->may_compress);
    /* The collection is small; or, rarely, a resize has put it before the large one in progress. */
    write_item(&cursor->chunk, item, cursor->db, step->may_compress);
    return true;
}

static void visit_item(struct item *item, void *context)
{
    struct step *step = context;
    if (item_field(item, ITEM_EPOCH_SHIFT, 1) == change_epoch)
        return;
    if (!step->writes) {
        if (is_begun(step->cursor, item))
            continue_large(step->cursor, item, 0, false);
    } else if (likely(item_type(item) == TYPE_STRING)) {
        step->spent += 1 + item_string(item).length / BYTES_PER_ELEMENT;
        write_item(&step->cursor->chunk, item, step->cursor->db, step->may_compress);
    } else if (!write_collection(step, item)) {
        step->has_left_items = true;
        return;
    }
    item_set_field(item, ITEM_EPOCH_SHIFT, 1, change_epoch);
}

static void take_step(struct shard_cursor *cursor, bool writes)
{
    struct step step = {.cursor = cursor, .writes = writes, .may_compress = rdb_compresses()};
    for (; cursor->db < db_count && step.spent < STEP_BUDGET && !step.has_left_items;
         step.spent++) {
        struct partition *partition = cursor->partitions[cursor->db];
        uint64_t next = partition
                            ? keymap_scan(&partition->table, cursor->bucket, visit_item, &step)
                            : KEYMAP_END;
        if (step.has_left_items || (cursor->bucket = next) < KEYMAP_END)
            continue;
        if (partition)
            partition_release(partition);
        cursor->partitions[cursor->db++] = NULL;
        cursor->bucket = 0;
    }
    if ((cursor->is_finished = cursor->db == db_count))
        snapshot_add_chunk(&cursor->chunk);
}

static void finish_shard(void)
{
    __atomic_fetch_sub(&walkers[core_index()].shards_left, 1, __ATOMIC_RELAXED);
    if (__atomic_sub_fetch(&shards_left, 1, __ATOMIC_ACQ_REL) > 0)
        return;
    change_listen(LISTENER_SNAPSHOT, false);
    snapshot_end_walk();
}

/* Steps through this core's shards round-robin, so that none stays locked for long. */
static uint64_t walk_own_shards(void)
{
    static _Thread_local unsigned rotation;
    for (unsigned skipped = 0; LOAD_ACQUIRE(walkers[core_index()].shards_left);) {
        enum walk_mode mode = snapshot_walk_mode();
        if (mode == WALK_PAUSES)
            break;
        unsigned index = core_index() * SHARDS_PER_CORE + ++rotation % SHARDS_PER_CORE;
        if (cursors[index].is_finished || !shard_try_lock(&shards[index])) {
            if (++skipped == SHARDS_PER_CORE)
                return this_core.now_ns + TASK_RETRY_NS;
            continue;
        }
        skipped = 0;
        take_step(&cursors[index], mode == WALK_WRITES);
        shard_unlock(&shards[index]);
        if (cursors[index].is_finished)
            finish_shard();
        if (slice_is_over())
            return TASK_AGAIN;
    }
    return NEVER_NS;
}
TASK(TASK_SNAPSHOT_SCAN, .run = walk_own_shards)

int walk_percent(void)
{
    unsigned left = LOAD_RELAXED(shards_left);
    return left ? (int)(100 * (shard_count - left) / shard_count) : -1;
}

void walk_resume(void)
{
    task_wake_everywhere(TASK_SNAPSHOT_SCAN);
}

static void free_cursors(void)
{
    memory_free(MEMORY_BUFFERS, cursors);
    cursors = NULL;
}

bool walk_begin(void)
{
    assert(all_shards_are_held());
    free_cursors();
    db_count = databases_used;
    size_t bytes = shard_count * (sizeof *cursors + db_count * sizeof(struct partition *));
    if (!(cursors = memory_alloc_aligned(MEMORY_BUFFERS, roundup(bytes, (size_t)CACHE_LINE))))
        return false;
    struct partition **partitions = (struct partition **)(cursors + shard_count);
    for (unsigned i = 0; i < shard_count; i++, partitions += db_count) {
        cursors[i] = (struct shard_cursor){.partitions = partitions};
        for (unsigned db = 0; db < db_count; db++) {
            if ((partitions[db] = shard_partition(&shards[i], db))) {
                partition_hold(partitions[db]);
                partitions[db]->snapshot_db = db;
            }
        }
    }
    change_epoch ^= 1;
    change_listen(LISTENER_SNAPSHOT, true);
    STORE_RELAXED(shards_left, shard_count);
    for (unsigned core = 0; core < core_count; core++)
        STORE_RELEASE(walkers[core].shards_left, SHARDS_PER_CORE);
    walk_resume();
    return true;
}

/* Other cores may still be preserving items, but that touches only the chunks, which `stop`
 * frees. */
static void detach(void)
{
    if (!__atomic_exchange_n(&walkers[core_index()].shards_left, 0, __ATOMIC_ACQUIRE))
        return;
    for (unsigned i = 0; i < SHARDS_PER_CORE; i++) {
        struct shard_cursor *cursor = &cursors[core_index() * SHARDS_PER_CORE + i];
        for (unsigned db = cursor->db; db < db_count; db++)
            if (cursor->partitions[db])
                partition_release(cursor->partitions[db]);
    }
}

static void stop(void)
{
    change_listen(LISTENER_SNAPSHOT, false);
    for (unsigned i = 0; cursors && i < shard_count; i++) {
        buffer_free(&cursors[i].chunk.text);
        buffer_free(&cursors[i].large_chunk.text);
    }
    free_cursors();
}
MODULE(snapshot, .detach = detach, .stop = stop)
