#include "core/durability/replication/backlog.h"

#include <pthread.h>
#include <stdio.h>

#include "core/runtime/core.h"
#include "core/runtime/host.h"
#include "core/store/keyspace/lockset.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct backlog_state history = {.is_own = true};
static struct {
    uint64_t start, end;
} last_request;

void replication_id_generate(char id[static REPLICATION_ID_LENGTH + 1])
{
    uint8_t drawn[REPLICATION_ID_LENGTH / 2];
    host.entropy(drawn, sizeof drawn);
    for (size_t i = 0; i < sizeof drawn; i++)
        (void)snprintf(id + 2 * i, 3, "%02x", drawn[i]);
}

static void begin_era(void)
{
    STORE_RELEASE(history.era, history.era + 1);
    last_request.start = last_request.end = 0;
}

static void start_anew(uint64_t offset)
{
    begin_era();
    replication_id_generate(history.id);
    memset(history.former_id, '0', REPLICATION_ID_LENGTH);
    history.former_end = -1;
    history.end = offset;
    history.db = 0;
    history.is_kept = false;
    journal_follow_changes(replica_journal, false);
    journal_restart(replica_journal, offset);
}

static void retire_name(void)
{
    begin_era();
    memcpy(history.former_id, history.id, REPLICATION_ID_LENGTH);
    history.former_end = (int64_t)history.end;
}

/* The journal skips an offset where it has a gap. A copy cannot: its offsets are the primary's. */
static void catch_up(void)
{
    uint64_t end = journal_end(replica_journal);
    if (history.is_own)
        history.end = end;
    else if (end != history.end)
        start_anew(0);
}

static void enter(void)
{
    pthread_mutex_lock(&lock);
    catch_up();
}

static void leave(void)
{
    pthread_mutex_unlock(&lock);
}

struct backlog_state backlog_state(void)
{
    enter();
    struct backlog_state now = history;
    leave();
    return now;
}

uint64_t backlog_generation(void)
{
    return LOAD_ACQUIRE(history.era);
}

void backlog_set_own(bool is_own)
{
    assert(!on_core() || all_shards_are_held());
    enter();
    if (is_own && !history.is_own) {
        if (history.is_kept)
            retire_name();
        replication_id_generate(history.id);
        journal_mark(replica_journal);
    }
    history.is_own = is_own;
    journal_follow_changes(replica_journal, is_own && history.is_kept);
    leave();
}

bool backlog_open_at_end(struct journal_reader *reader, struct backlog_state *now)
{
    assert(all_shards_are_held());
    enter();
    if (history.is_own && !history.is_kept) {
        history.is_kept = true;
        journal_follow_changes(replica_journal, true);
    }
    history.end = journal_mark(replica_journal);
    *now = history;
    bool is_open = history.is_kept && journal_open(replica_journal, reader, history.end);
    leave();
    return is_open;
}

void backlog_reset(void)
{
    enter();
    start_anew(0);
    leave();
}

bool backlog_open_at(struct bytes id, uint64_t offset, struct journal_reader *reader,
                     struct backlog_state *now)
{
    enter();
    *now = history;
    bool is_ours = bytes_is(id, history.id) ||
                   (bytes_is(id, history.former_id) && (int64_t)offset <= history.former_end);
    bool is_open = history.is_kept && is_ours && journal_open(replica_journal, reader, offset);
    leave();
    return is_open;
}

void backlog_adopt(struct bytes id, uint64_t offset, unsigned db)
{
    assert(core_index() == 0);
    enter();
    start_anew(offset);
    memcpy(history.id, id.data, REPLICATION_ID_LENGTH);
    history.db = db;
    history.is_kept = true;
    leave();
}

void backlog_change_id(struct bytes id)
{
    assert(core_index() == 0);
    enter();
    if (history.is_kept && !bytes_is(id, history.id)) {
        retire_name();
        memcpy(history.id, id.data, REPLICATION_ID_LENGTH);
    }
    leave();
}

bool backlog_append(struct bytes applied, unsigned db)
{
    enter();
    if (history.is_kept) {
        journal_append(replica_journal, applied);
        history.end += applied.length;
        history.db = db;
        catch_up();
    }
    bool is_kept = history.is_kept;
    leave();
    return is_kept;
}

void backlog_ping(void)
{
    enter();
    if (history.is_own && history.is_kept)
        journal_append(replica_journal, BYTES("*1\r\n$4\r\nPING\r\n"));
    leave();
}

void backlog_request_acks(uint64_t offset)
{
    struct bytes request = BYTES("*3\r\n$8\r\nREPLCONF\r\n$6\r\nGETACK\r\n$1\r\n*\r\n");
    enter();
    if (history.is_own && history.is_kept && offset > last_request.start) {
        last_request.start = history.end;
        last_request.end = history.end + request.length;
        journal_append(replica_journal, request);
    }
    leave();
}

uint64_t backlog_end_to_acknowledge(void)
{
    enter();
    uint64_t end = history.end == last_request.end ? last_request.start : history.end;
    leave();
    return end;
}
