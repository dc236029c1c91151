#include "core/durability/replication/transfer.h"

#include "core/base/log.h"
#include "core/base/number.h"
#include "core/durability/replication/backlog.h"
#include "core/durability/replication/replication_info.h"
#include "core/durability/replication/spill_file.h"
#include "core/durability/snapshot/loader.h"
#include "core/durability/snapshot/loading.h"
#include "core/durability/storage/save.h"
#include "core/runtime/core.h"
#include "core/runtime/task.h"
#include "core/store/heap/lazy_free.h"
#include "core/store/keyspace/database.h"
#include "core/store/keyspace/exclusive_task.h"

enum { MARK_LENGTH = 40, AHEAD_BYTES_MAX = 4 * MIB };
#define LOADING_RETRY_NS (10 * NS_PER_MS)
#define FREEING_POLL_NS NS_PER_MS

enum stage { STAGE_NONE, STAGE_BUFFERING, STAGE_EMPTYING, STAGE_LOADING, STAGE_CLEANING_UP };

static struct transfer {
    enum stage stage;
    char id[REPLICATION_ID_LENGTH];
    uint64_t offset;
    int64_t length; /* -1 if the snapshot ends with the EOF mark */
    uint64_t received;
    char mark[MARK_LENGTH], tail[MARK_LENGTH];
    bool is_complete, has_input_ended, is_emptied;
} transfer;

static void (*wake_owner)(void);

bool transfer_begin(struct bytes header, const char *id, uint64_t offset, void (*wake)(void))
{
    assert(core_index() == 0);
    static const char prefix[] = "$EOF:";
    transfer = (struct transfer){.offset = offset, .length = -1};
    if (header.length == strlen(prefix) + MARK_LENGTH &&
        memcmp(header.data, prefix, strlen(prefix)) == 0)
        memcpy(transfer.mark, header.data + strlen(prefix), MARK_LENGTH);
    else if (header.data[0] != '$' ||
             !parse_integer((struct bytes){header.data + 1, header.length - 1}, &transfer.length) ||
             transfer.length <= 0)
        return false;
    memcpy(transfer.id, id, REPLICATION_ID_LENGTH);
    transfer.stage = STAGE_BUFFERING;
    wake_owner = wake;
    spill_file_begin(wake);
    return true;
}

/* Only the last bytes need checking, because a primary sends nothing after the EOF mark until the
 * replica has acknowledged. */
static bool ends_with_mark(struct bytes data)
{
    size_t fresh = MIN(data.length, MARK_LENGTH);
    memmove(transfer.tail, transfer.tail + fresh, MARK_LENGTH - fresh);
    memcpy(transfer.tail + MARK_LENGTH - fresh, data.data + data.length - fresh, fresh);
    return memcmp(transfer.tail, transfer.mark, MARK_LENGTH) == 0;
}

size_t transfer_take(struct bytes data)
{
    if (transfer.has_input_ended)
        return transfer.is_complete ? 0 : data.length;
    if (transfer.length >= 0)
        data.length = MIN(data.length, (uint64_t)transfer.length - transfer.received);
    transfer.received += data.length;
    if (!spill_file_add(data)) {
        log_line(LOG_LEVEL_WARNING, "There is no memory for the primary's snapshot");
        transfer.has_input_ended = true;
    } else if (transfer.length < 0 ? ends_with_mark(data)
                                   : transfer.received == (uint64_t)transfer.length) {
        transfer.is_complete = transfer.has_input_ended = true;
    }
    return data.length;
}

void transfer_end_input(void)
{
    transfer.has_input_ended = true;
}

bool transfer_wants_input(void)
{
    return !transfer.has_input_ended &&
           (transfer.stage == STAGE_BUFFERING ? spill_file_has_room()
                                              : spill_file_bytes_in_memory() < AHEAD_BYTES_MAX);
}

uint64_t transfer_received_bytes(void)
{
    return transfer.received;
}

static uint64_t empty_keyspace(void)
{
    backlog_reset();
    loading_empty_keyspace();
    transfer.is_emptied = true;
    wake_owner();
    return NEVER_NS;
}
EXCLUSIVE_TASK(TASK_REPLICATION_FLUSH, empty_keyspace)

static enum transfer_status begin_emptying(enum stage stage)
{
    transfer.stage = stage;
    transfer.is_emptied = false;
    exclusive_task_wake(TASK_REPLICATION_FLUSH);
    return TRANSFER_IN_PROGRESS;
}

static enum transfer_status finish(enum transfer_status outcome)
{
    if (outcome == TRANSFER_IS_LOADED) {
        loading_end(true);
        save_soon();
    } else if (transfer.stage != STAGE_BUFFERING) {
        loading_end_with_data_lost();
    }
    spill_file_clear();
    transfer.stage = STAGE_NONE;
    return outcome;
}

static bool has_keys(void)
{
    for (unsigned db = 0; db < LOAD_RELAXED(databases_used); db++)
        if (database_size(db, 0, shard_count).keys)
            return true;
    return false;
}

static enum transfer_status buffer_snapshot(uint64_t *again_ns)
{
    if (!transfer.has_input_ended && has_keys() && spill_file_make_room())
        return TRANSFER_IN_PROGRESS;
    if (loading_begin(transfer.is_complete ? transfer.received : (uint64_t)MAX(transfer.length, 0)))
        return begin_emptying(STAGE_EMPTYING);
    *again_ns = MIN(*again_ns, this_core.now_ns + LOADING_RETRY_NS);
    return TRANSFER_IN_PROGRESS;
}

static void on_loader_ready(void *context)
{
    (void)context;
    wake_owner();
}

static void feed_loader(uint64_t *again_ns)
{
    struct bytes piece;
    enum spill_file_state state = spill_file_peek(&piece);
    if (state == SPILL_FILE_HAS_BYTES) {
        loader_feed(piece);
        spill_file_advance(piece.length);
        *again_ns = TASK_AGAIN;
    } else if (state == SPILL_FILE_FAILED ||
               (state == SPILL_FILE_EMPTY && transfer.has_input_ended)) {
        loader_end_input();
        *again_ns = TASK_AGAIN;
    }
}

static enum transfer_status load(uint64_t *again_ns)
{
    enum loader_state state = loader_state();
    if (state == LOADER_NEEDS_INPUT) {
        feed_loader(again_ns);
    } else if (state == LOADER_FAILED) {
        log_line(LOG_LEVEL_WARNING, "Cannot load the primary's snapshot %s", loader_failure());
        loader_end();
        return begin_emptying(STAGE_CLEANING_UP);
    } else if (state == LOADER_DONE && transfer.has_input_ended) {
        loader_end();
        backlog_adopt((struct bytes){transfer.id, REPLICATION_ID_LENGTH}, transfer.offset,
                      replication_info_db());
        return finish(TRANSFER_IS_LOADED);
    } else if (state == LOADER_DONE) {
        spill_file_clear();
    }
    return TRANSFER_IN_PROGRESS;
}

/* All cores load, but one core frees the old keys. The load waits for that, or it would outrun the
 * freeing and the replica would hold two copies of the data. */
static bool old_keys_are_freed(void)
{
    return lazy_free_count() == 0;
}

/* An incomplete transfer fails without waiting for the disk, because a promotion may be waiting for
 * it to end. */
enum transfer_status transfer_step(uint64_t *again_ns)
{
    assert(core_index() == 0);
    if (transfer.stage == STAGE_BUFFERING && transfer.has_input_ended && !transfer.is_complete)
        return finish(TRANSFER_HAS_FAILED);
    if (spill_file_is_busy())
        return TRANSFER_IN_PROGRESS;
    if (transfer.stage == STAGE_BUFFERING)
        return buffer_snapshot(again_ns);
    if (!transfer.is_emptied)
        return TRANSFER_IN_PROGRESS;
    if (transfer.stage == STAGE_CLEANING_UP)
        return finish(TRANSFER_HAS_FAILED);
    if (transfer.stage == STAGE_EMPTYING && !old_keys_are_freed()) {
        *again_ns = MIN(*again_ns, this_core.now_ns + FREEING_POLL_NS);
        return TRANSFER_IN_PROGRESS;
    }
    if (transfer.stage == STAGE_EMPTYING) {
        replication_info_clear();
        loader_begin(&(struct loader_options){.keeps_expired_keys = true, .wake = on_loader_ready});
        transfer.stage = STAGE_LOADING;
    }
    return load(again_ns);
}

void transfer_free(void)
{
    assert(!on_core());
    if (transfer.stage == STAGE_LOADING)
        loader_end();
    transfer.stage = STAGE_NONE;
}
