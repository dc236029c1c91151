#include "core/journal/journal.h"

#include <pthread.h>

#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/keyspace/change.h"
#include "core/resp/encode.h"
#include "core/worker/core.h"

enum { BLOCK_BYTES = 64 * 1024, NO_DATABASE = -1, JOURNAL_COUNT = 2 };
#define STALLED_AFTER_NS (2 * NS_PER_S)

/* The last block's `length` rises as records come. Once `next` is set, it is final. */
struct journal_block {
    struct journal_block *next;
    uint64_t offset;
    size_t length, capacity;
    unsigned readers;
    char data[];
};

struct journal {
    pthread_mutex_t lock;
    struct journal_block *last;
    uint64_t end;
    int db;
    unsigned sleepers;
    /* Colder. */
    CACHE_ALIGNED bool follows_changes;
    struct journal_block *first;
    uint64_t backlog_bytes;
    struct cds_list_head readers;
} CACHE_ALIGNED;

static struct journal journals[JOURNAL_COUNT];
struct journal *const replica_journal = &journals[0], *const disk_journal = &journals[1];

static _Thread_local uint64_t own_ends[JOURNAL_COUNT];

AT_LOAD(open_journals)
{
    for (struct journal *journal = journals; journal < journals + JOURNAL_COUNT; journal++) {
        *journal =
            (struct journal){.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, .db = NO_DATABASE};
        CDS_INIT_LIST_HEAD(&journal->readers);
    }
}

static struct journal_block *block_new(size_t capacity)
{
    struct journal_block *block = memory_alloc(MEMORY_BUFFERS, sizeof *block + capacity);
    if (block)
        *block = (struct journal_block){.capacity = memory_size(block) - sizeof *block};
    return block;
}

static void trim(struct journal *journal)
{
    for (struct journal_block *block; (block = journal->first) != journal->last;) {
        if (block->readers || journal->end - block->next->offset < journal->backlog_bytes)
            return;
        journal->first = block->next;
        memory_free(MEMORY_BUFFERS, block);
    }
}

static void link_block(struct journal *journal, struct journal_block *block)
{
    block->offset = journal->end;
    if (journal->last)
        STORE_RELEASE(journal->last->next, block);
    else
        journal->first = block;
    journal->last = block;
    trim(journal);
}

static void wake_sleepers(struct journal *journal)
{
    struct journal_reader *reader;
    cds_list_for_each_entry (reader, &journal->readers, in_journal) {
        if (reader->is_asleep) {
            reader->is_asleep = false;
            reader->wake(reader);
        }
    }
    journal->sleepers = 0;
}

/* A block that a lost reader may still be looking at is left for its close to free. */
static void restart(struct journal *journal, uint64_t offset)
{
    struct journal_reader *reader;
    cds_list_for_each_entry (reader, &journal->readers, in_journal)
        STORE_RELEASE(reader->is_lost, true);
    wake_sleepers(journal);
    for (struct journal_block *block = journal->first, *next; block; block = next) {
        next = block->next;
        if (!block->readers)
            memory_free(MEMORY_BUFFERS, block);
    }
    journal->first = journal->last = NULL;
    journal->db = NO_DATABASE;
    STORE_RELEASE(journal->end, offset);
}

static void leave_gap(struct journal *journal)
{
    if (journal->last)
        log_line(LOG_LEVEL_WARNING, "There was no memory to log a change; the log starts anew");
    restart(journal, journal->end + 1);
}

static void copy_parts(struct journal_block *block, const struct bytes *parts, size_t count)
{
    char *at = block->data + block->length;
    for (size_t i = 0; i < count; i++)
        if (parts[i].length)
            at = mempcpy(at, parts[i].data, parts[i].length);
    STORE_RELEASE(block->length, (size_t)(at - block->data));
}

static size_t length_of(const struct bytes *parts, size_t count)
{
    size_t length = 0;
    for (size_t i = 0; i < count; i++)
        length += parts[i].length;
    return length;
}

static bool put_parts(struct journal *journal, const struct bytes *parts, size_t count)
{
    size_t length = length_of(parts, count);
    struct journal_block *block = journal->last;
    if (unlikely(!block || block->capacity - block->length < length)) {
        if (!(block = block_new(MAX(length, BLOCK_BYTES - sizeof *block))))
            return false;
        link_block(journal, block);
    }
    STORE_RELEASE(journal->end, journal->end + length);
    copy_parts(block, parts, count);
    return true;
}

static bool put_select(struct journal *journal, unsigned db)
{
    char number[INTEGER_TEXT_MAX], text[2 * ENCODED_HEADER_MAX];
    char *end = encode_bulk(text, format_integer(number, db));
    struct bytes parts[] = {BYTES("*2\r\n$6\r\nSELECT\r\n"), {text, (size_t)(end - text)}};
    return put_parts(journal, parts, ARRAY_COUNT(parts));
}

/* A long text is copied before the lock is taken. Returns the offset where it ends. */
static uint64_t append(struct journal *journal, const struct bytes *parts, size_t count,
                       int first_db, int last_db, bool is_whole)
{
    size_t length = length_of(parts, count);
    struct journal_block *own = NULL;
    if (unlikely(length > BLOCK_BYTES / 4) && (is_whole &= (own = block_new(length)) != NULL))
        copy_parts(own, parts, count);

    pthread_mutex_lock(&journal->lock);
    if (is_whole && first_db != NO_DATABASE && unlikely(first_db != journal->db))
        is_whole = put_select(journal, (unsigned)first_db);
    if (is_whole && own) {
        uint64_t start = journal->end;
        link_block(journal, own);
        STORE_RELEASE(journal->end, start + length);
        own = NULL;
    } else if (is_whole) {
        is_whole = put_parts(journal, parts, count);
    }
    journal->db = last_db;
    if (unlikely(!is_whole))
        leave_gap(journal);
    if (journal->sleepers)
        wake_sleepers(journal);
    uint64_t end = journal->end;
    pthread_mutex_unlock(&journal->lock);
    if (unlikely(own))
        memory_free(MEMORY_BUFFERS, own);
    return end;
}

void journal_append(struct journal *journal, struct bytes encoded)
{
    append(journal, &encoded, 1, NO_DATABASE, NO_DATABASE, true);
}

static void commit(const struct log_record *record)
{
    struct bytes parts[] = {BYTES("*1\r\n$5\r\nMULTI\r\n"), buffer_bytes(&record->text),
                            BYTES("*1\r\n$4\r\nEXEC\r\n")};
    bool is_wrapped = record->command_count > 1 && !record->is_divisible;
    for (unsigned i = 0; i < JOURNAL_COUNT; i++) {
        if (!LOAD_RELAXED(journals[i].follows_changes))
            continue;
        uint64_t end = append(&journals[i], parts + !is_wrapped, is_wrapped ? 3 : 1,
                              (int)record->first_db, (int)record->last_db, !record->text.failed);
        if (!record->is_divisible)
            own_ends[i] = end;
    }
}

static bool is_holding_back(struct journal_reader *reader)
{
    uint64_t offset = LOAD_RELAXED(reader->offset);
    if (!reader->pace_bytes || reader->is_lost ||
        reader->journal->end - offset <= reader->pace_bytes)
        return false;
    if (offset != reader->seen_offset) {
        reader->seen_offset = offset;
        reader->seen_ns = this_core.now_ns;
    }
    return this_core.now_ns < reader->seen_ns + STALLED_AFTER_NS;
}

static bool has_room(void)
{
    bool is_held = false;
    for (struct journal *journal = journals; journal < journals + JOURNAL_COUNT; journal++) {
        if (!LOAD_RELAXED(journal->follows_changes))
            continue;
        struct journal_reader *reader;
        pthread_mutex_lock(&journal->lock);
        cds_list_for_each_entry (reader, &journal->readers, in_journal)
            is_held |= is_holding_back(reader);
        pthread_mutex_unlock(&journal->lock);
    }
    return !is_held;
}

CHANGE_LISTENER(journal_listener, .commit = commit, .has_room = has_room)

void journal_follow_changes(struct journal *journal, bool on)
{
    static pthread_mutex_t switching = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&switching);
    STORE_RELAXED(journal->follows_changes, on);
    change_listen(&journal_listener, journals[0].follows_changes || journals[1].follows_changes);
    pthread_mutex_unlock(&switching);
}

uint64_t journal_end(const struct journal *journal)
{
    return LOAD_ACQUIRE(journal->end);
}

uint64_t journal_start(struct journal *journal)
{
    pthread_mutex_lock(&journal->lock);
    uint64_t start = journal->first ? journal->first->offset : journal->end;
    pthread_mutex_unlock(&journal->lock);
    return start;
}

uint64_t journal_end_of_own_writes(const struct journal *journal)
{
    return own_ends[journal - journals];
}

void journal_set_backlog(struct journal *journal, uint64_t bytes)
{
    pthread_mutex_lock(&journal->lock);
    journal->backlog_bytes = bytes;
    trim(journal);
    pthread_mutex_unlock(&journal->lock);
}

void journal_restart(struct journal *journal, uint64_t offset)
{
    pthread_mutex_lock(&journal->lock);
    restart(journal, offset);
    pthread_mutex_unlock(&journal->lock);
}

uint64_t journal_mark(struct journal *journal)
{
    pthread_mutex_lock(&journal->lock);
    journal->db = NO_DATABASE;
    uint64_t end = journal->end;
    pthread_mutex_unlock(&journal->lock);
    return end;
}

static struct journal_block *block_at(struct journal *journal, uint64_t offset)
{
    if (!journal->last) {
        struct journal_block *empty = block_new(BLOCK_BYTES - sizeof *empty);
        if (!empty)
            return NULL;
        link_block(journal, empty);
    }
    if (offset < journal->first->offset || offset > journal->end)
        return NULL;
    struct journal_block *block = offset >= journal->last->offset ? journal->last : journal->first;
    while (block->next && block->next->offset <= offset)
        block = block->next;
    return block;
}

bool journal_open(struct journal *journal, struct journal_reader *reader, uint64_t offset)
{
    pthread_mutex_lock(&journal->lock);
    struct journal_block *block = block_at(journal, offset);
    if (block) {
        block->readers++;
        *reader = (struct journal_reader){reader->wake, reader->pace_bytes,       offset, journal,
                                          block,        .seen_offset = UINT64_MAX};
        cds_list_add_tail(&reader->in_journal, &journal->readers);
    }
    pthread_mutex_unlock(&journal->lock);
    return block;
}

void journal_close(struct journal_reader *reader)
{
    struct journal *journal = reader->journal;
    if (!journal)
        return;
    pthread_mutex_lock(&journal->lock);
    cds_list_del(&reader->in_journal);
    if (--reader->block->readers == 0 && reader->is_lost)
        memory_free(MEMORY_BUFFERS, reader->block);
    trim(journal);
    reader->journal = NULL;
    pthread_mutex_unlock(&journal->lock);
}

static bool move_to_next_block(struct journal_reader *reader)
{
    pthread_mutex_lock(&reader->journal->lock);
    struct journal_block *block = reader->block;
    bool is_lost = reader->is_lost;
    if (!is_lost && reader->offset == block->offset + block->length) {
        block->readers--;
        reader->block = block->next;
        reader->block->readers++;
        trim(reader->journal);
    }
    pthread_mutex_unlock(&reader->journal->lock);
    return !is_lost;
}

struct bytes journal_peek(struct journal_reader *reader)
{
    while (!journal_is_lost(reader)) {
        struct journal_block *block = reader->block;
        size_t at = reader->offset - block->offset, length = LOAD_ACQUIRE(block->length);
        if (at < length)
            return (struct bytes){block->data + at, length - at};
        if (!LOAD_ACQUIRE(block->next) || !move_to_next_block(reader))
            break;
    }
    return BYTES("");
}

void journal_advance(struct journal_reader *reader, size_t length)
{
    STORE_RELAXED(reader->offset, reader->offset + length);
}

uint64_t journal_lag(const struct journal_reader *reader)
{
    uint64_t offset = LOAD_RELAXED(reader->offset), end = journal_end(reader->journal);
    return end > offset ? end - offset : 0;
}

bool journal_sleep(struct journal_reader *reader)
{
    struct journal *journal = reader->journal;
    pthread_mutex_lock(&journal->lock);
    bool sleeps = !reader->is_lost && reader->offset == journal->end;
    reader->is_asleep |= sleeps;
    journal->sleepers += sleeps;
    pthread_mutex_unlock(&journal->lock);
    return sleeps;
}
