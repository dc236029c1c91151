/* The queue of sinks, the start of a snapshot, and the chunks on their way from the walk to the
 * sink. `lock` guards the queue and `stream`. */
#include "core/durability/snapshot/snapshot.h"

#include <endian.h>
#include <limits.h>
#include <pthread.h>

#include "core/base/number.h"
#include "core/base/version.h"
#include "core/durability/rdb/libraries.h"
#include "core/durability/rdb/writer.h"
#include "core/durability/snapshot/loading.h"
#include "core/durability/snapshot/walk.h"
#include "core/durability/storage/gate.h"
#include "core/runtime/core.h"
#include "core/store/keyspace/database.h"
#include "core/store/keyspace/exclusive_task.h"

enum {
    PIECE_BYTES_MAX = 256 * KIB,
    WAKE_BYTES = 512 * KIB, /* a sink is not woken for less until the walk has ended */
    PAUSE_BYTES = 4 * MIB,
    FULL_BYTES_MIN = 16 * MIB,
    FULL_SHARE_OF_DATA = 25, /* writers wait once the buffer holds 4% of the data */
    NO_DATABASE = INT_MAX,
};
#define LOADING_RETRY_NS (10 * NS_PER_MS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CDS_LIST_HEAD(queue);
static void (*annotator)(struct buffer *fields);

static struct {
    struct snapshot_sink *sink; /* NULL once the sink has gone; the walk must still finish */
    bool is_walking, sink_is_waiting;
    struct chunk *first, *last;
    size_t bytes, full_bytes;
    /* These two fields are derived from the others, and are read without the lock. */
    CACHE_ALIGNED enum walk_mode mode;
    bool is_full;
} stream;

static size_t chunk_length(const struct chunk *chunk)
{
    return chunk->text.length + (chunk->tail ? chunk->tail->length : 0);
}

/* A string that is only referenced costs no extra memory, so it counts at most enough to pause the
 * walk. */
static size_t chunk_weight(const struct chunk *chunk)
{
    return chunk->text.length + (chunk->tail ? MIN(chunk->tail->length, PAUSE_BYTES) : 0);
}

static void chunk_clear(struct chunk *chunk)
{
    buffer_free(&chunk->text);
    if (chunk->tail)
        blob_release(chunk->tail);
    *chunk = (struct chunk){0};
}

static void chunk_free(struct chunk *chunk)
{
    if (chunk)
        chunk_clear(chunk);
    memory_free(MEMORY_BUFFERS, chunk);
}

/* Applies backpressure and wakes whoever can now continue. Call this after any change to
 * `stream`. */
static void update_stream(void)
{
    enum walk_mode before = stream.mode;
    size_t pause_bytes = before == WALK_PAUSES ? PAUSE_BYTES / 2 : PAUSE_BYTES;
    enum walk_mode mode = !stream.sink                  ? WALK_DISCARDS
                          : stream.bytes >= pause_bytes ? WALK_PAUSES
                                                        : WALK_WRITES;
    bool is_full = stream.is_walking && stream.bytes > stream.full_bytes;
    if (mode != before)
        STORE_RELAXED(stream.mode, mode);
    if (is_full != stream.is_full) {
        STORE_RELAXED(stream.is_full, is_full);
        storage_gate_set(STORAGE_SNAPSHOT_IS_BEHIND, is_full);
    }
    if (before == WALK_PAUSES && mode != WALK_PAUSES)
        walk_resume();
    if (stream.sink && stream.sink_is_waiting &&
        (stream.bytes >= WAKE_BYTES || !stream.is_walking)) {
        stream.sink_is_waiting = false;
        stream.sink->wake(stream.sink);
    }
    if (!stream.sink && !stream.is_walking && !cds_list_empty(&queue))
        exclusive_task_wake(TASK_SNAPSHOT_BEGIN);
}

static void drop_sink(const char *failure)
{
    struct snapshot_sink *sink = stream.sink;
    for (struct chunk *next; stream.first; stream.first = next) {
        next = stream.first->next;
        chunk_free(stream.first);
    }
    stream.sink = NULL;
    stream.bytes = 0;
    if ((sink->failure = failure) && stream.sink_is_waiting)
        sink->wake(sink);
}

static void add_chunk(struct chunk *chunk)
{
    struct chunk *copy = NULL;
    if (stream.sink && (chunk->text.length || chunk->text.failed) &&
        (chunk->text.failed || !(copy = memory_alloc(MEMORY_BUFFERS, sizeof *copy))))
        drop_sink("out of memory");
    if (copy) {
        *copy = *chunk;
        *chunk = (struct chunk){0};
        *(stream.first ? &stream.last->next : &stream.first) = copy;
        stream.last = copy;
        stream.bytes += chunk_weight(copy);
    }
    update_stream();
}

void snapshot_add_chunk(struct chunk *chunk)
{
    pthread_mutex_lock(&lock);
    add_chunk(chunk);
    pthread_mutex_unlock(&lock);
    chunk_clear(chunk);
}

enum walk_mode snapshot_walk_mode(void)
{
    return LOAD_RELAXED(stream.mode);
}

void snapshot_end_walk(void)
{
    pthread_mutex_lock(&lock);
    stream.is_walking = false;
    update_stream();
    pthread_mutex_unlock(&lock);
}

bool snapshot_has_room(void)
{
    return !LOAD_RELAXED(stream.is_full);
}

void snapshot_set_annotator(void (*annotate)(struct buffer *fields))
{
    annotator = annotate;
}

static void put_number_field(struct buffer *out, const char *name, int64_t value)
{
    char digits[INTEGER_TEXT_MAX];
    rdb_put_auxiliary(out, name, format_integer(digits, value));
}

static unsigned needed_version(void)
{
    for (const struct shard *shard = shards; shard < shards + shard_count; shard++) {
        for (unsigned db = 0; db < databases_used; db++) {
            const struct partition *partition = shard_partition(shard, db);
            if (partition && partition->timed_hash_count)
                return RDB_VERSION_FIELD_TIMES;
        }
    }
    return RDB_VERSION_WRITTEN;
}

/* Writes all that precedes the keys. The database sizes let Redis allocate its tables at once. */
static void write_preamble(struct snapshot_sink *sink, struct buffer *out)
{
    char header[RDB_HEADER_BYTES + 1];
    rdb_format_header(header, needed_version());
    buffer_append(out, bytes_of(header));
    rdb_put_auxiliary(out, "redis-ver", BYTES(REDIS_VERSION));
    rdb_put_auxiliary(out, "mayfly-ver", BYTES(MAYFLY_VERSION));
    put_number_field(out, "redis-bits", 64);
    put_number_field(out, "ctime", this_core.unix_ms / 1000);
    put_number_field(out, "used-mem", memory_used(MEMORY_DATA));
    if (sink->on_snapshot_point)
        sink->on_snapshot_point(sink, out);
    if (annotator)
        annotator(out);
    rdb_put_libraries(out);
    for (unsigned db = 0; db < databases_used; db++) {
        struct database_size size = database_size(db, 0, shard_count);
        if (size.keys) {
            rdb_put_byte(out, RDB_SELECT);
            rdb_put_length(out, db);
            rdb_put_byte(out, RDB_TABLE_SIZES);
            rdb_put_length(out, size.keys);
            rdb_put_length(out, size.volatile_keys);
        }
    }
}

static void begin(struct snapshot_sink *sink)
{
    struct chunk preamble = {.last_db = NO_DATABASE};
    cds_list_del(&sink->in_queue);
    sink->is_queued = false;
    stream.sink = sink;
    stream.sink_is_waiting = true;
    stream.full_bytes = (size_t)MAX(memory_used(MEMORY_DATA) / FULL_SHARE_OF_DATA, FULL_BYTES_MIN);
    STORE_RELAXED(stream.mode, WALK_WRITES);
    write_preamble(sink, &preamble.text);
    preamble.text.failed |= !(stream.is_walking = walk_begin());
    add_chunk(&preamble);
    chunk_clear(&preamble);
    if (stream.sink && stream.sink_is_waiting)
        sink->wake(sink);
    stream.sink_is_waiting = false;
}

static uint64_t begin_next_snapshot(void)
{
    pthread_mutex_lock(&lock);
    bool is_wanted = !stream.sink && !stream.is_walking && !cds_list_empty(&queue);
    bool must_wait = is_wanted && loading_is_on();
    if (is_wanted && !must_wait)
        begin(cds_list_first_entry(&queue, struct snapshot_sink, in_queue));
    pthread_mutex_unlock(&lock);
    return must_wait ? this_core.now_ns + LOADING_RETRY_NS : NEVER_NS;
}
EXCLUSIVE_TASK(TASK_SNAPSHOT_BEGIN, begin_next_snapshot)

void snapshot_request(struct snapshot_sink *sink)
{
    *sink = (struct snapshot_sink){.on_snapshot_point = sink->on_snapshot_point,
                                   .wake = sink->wake,
                                   .is_urgent = sink->is_urgent,
                                   .is_queued = true,
                                   .db = NO_DATABASE};
    pthread_mutex_lock(&lock);
    if (sink->is_urgent && stream.sink)
        drop_sink("a more urgent snapshot has taken its place");
    if (sink->is_urgent)
        cds_list_add(&sink->in_queue, &queue);
    else
        cds_list_add_tail(&sink->in_queue, &queue);
    update_stream();
    pthread_mutex_unlock(&lock);
}

/* Gives the sink its next chunk. SNAPSHOT_MORE without a chunk means that only the trailer is
 * left. */
static enum snapshot_status take_chunk(struct snapshot_sink *sink)
{
    if (sink->failure)
        return SNAPSHOT_FAILED;
    if (sink->is_queued)
        return SNAPSHOT_WAITING;
    if (!stream.first && stream.is_walking) {
        stream.sink_is_waiting = true;
        return SNAPSHOT_WAITING;
    }
    if ((sink->chunk = stream.first)) {
        stream.first = sink->chunk->next;
        stream.bytes -= chunk_weight(sink->chunk);
        sink->position = sink->chunk->first_db == sink->db ? sink->chunk->select_bytes : 0;
        sink->db = sink->chunk->last_db;
    } else {
        drop_sink(NULL);
    }
    update_stream();
    return SNAPSHOT_MORE;
}

static struct bytes next_piece(struct snapshot_sink *sink)
{
    const struct chunk *chunk = sink->chunk;
    if (!chunk) {
        sink->end[0] = (char)RDB_END;
        return (struct bytes){sink->end, 1};
    }
    bool is_tail = sink->position >= chunk->text.length;
    struct bytes part = is_tail ? blob_bytes(chunk->tail) : buffer_bytes(&chunk->text);
    size_t at = sink->position - (is_tail ? chunk->text.length : 0);
    struct bytes piece = {part.data + at, MIN(part.length - at, PIECE_BYTES_MAX)};
    sink->position += piece.length;
    return piece;
}

enum snapshot_status snapshot_read(struct snapshot_sink *sink, struct bytes *data)
{
    if (sink->is_complete)
        return SNAPSHOT_COMPLETE;
    if (!sink->chunk || sink->position == chunk_length(sink->chunk)) {
        chunk_free(sink->chunk);
        sink->chunk = NULL;
        pthread_mutex_lock(&lock);
        enum snapshot_status status = take_chunk(sink);
        pthread_mutex_unlock(&lock);
        if (status != SNAPSHOT_MORE)
            return status;
    }
    *data = next_piece(sink);
    sink->checksum = rdb_checksum(sink->checksum, *data);
    sink->length += data->length;
    if ((sink->is_complete = !sink->chunk)) {
        memcpy(sink->end + 1, &(uint64_t){htole64(sink->checksum)}, RDB_CHECKSUM_BYTES);
        data->length = sizeof sink->end;
    }
    return SNAPSHOT_MORE;
}

void snapshot_close(struct snapshot_sink *sink)
{
    pthread_mutex_lock(&lock);
    if (sink->is_queued)
        cds_list_del(&sink->in_queue);
    sink->is_queued = false;
    if (stream.sink == sink) {
        drop_sink(NULL);
        update_stream();
    }
    pthread_mutex_unlock(&lock);
    chunk_free(sink->chunk);
    sink->chunk = NULL;
}
