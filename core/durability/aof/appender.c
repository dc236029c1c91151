#include "core/durability/aof/appender.h"

#include <errno.h>
#include <unistd.h>

#include "core/base/log.h"
#include "core/durability/aof/aof.h"
#include "core/durability/aof/syncer.h"
#include "core/durability/storage/gate.h"
#include "core/durability/storage/held.h"
#include "core/durability/storage/storage.h"
#include "core/runtime/file.h"
#include "core/runtime/host.h"
#include "core/runtime/io_thread.h"
#include "core/runtime/settings/setting.h"
#include "core/runtime/stats/metric.h"
#include "core/store/journal/journal.h"
#include "core/store/keyspace/lockset.h"

enum { EXPIRY_LAG_BYTES = 8 * MIB, UNWRITTEN_BYTES_MAX = 64 * MIB, UNCHECKED_BYTES = 256 * KIB };
enum policy { SYNC_EVERY_SECOND, SYNC_ALWAYS, SYNC_NEVER };
/* Under load the thread polls, so that no single write wakes it. A core that holds replies wakes it
 * once for all the writes of a loop iteration. A period beyond the kernel's tick spares each of
 * those sleeps the programming of a timer interrupt. */
#define POLL_NS (10 * NS_PER_MS)
#define ALWAYS_POLL_NS NS_PER_MS
#define RETRY_NS (100 * NS_PER_MS)

static uint64_t serve(void);
IO_THREAD(thread, .name = "appender", .serve = serve)
static int64_t policy;
static void (*sync_listener)(void);

static void policy_changed(void)
{
    aof_update_gate();
    io_thread_wake(&thread);
}

static const char *const policy_names[] = {"everysec", "always", "no", NULL};
static const struct setting settings[] = {
    {.name = "appendfsync",
     .type = SETTING_CHOICE,
     .number = &policy,
     .choices = policy_names,
     .initial = "everysec",
     .changed = policy_changed,
     .help = "When the append-only file is synced: every second, before a write is answered, or "
             "when the operating system chooses. A write is in the file before it is answered."},
};
REGISTER_SETTINGS(settings)

static void wake(struct journal_reader *reader)
{
    (void)reader;
    io_thread_wake(&thread);
}

static struct journal_reader reader = {.wake = wake, .throttle_bytes = EXPIRY_LAG_BYTES};
/* The appender's thread owns these: the current increment, the offset of the last sync that it has
 * requested, and whether its last write has failed. */
static int descriptor = -1;
static uint64_t requested_offset;
static bool has_write_failed;

/* The lock ensures that the thread sees a rotation before it reads the records that follow it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int next_descriptor = -1;
static bool is_rotating;

/* Any thread may read these fields. */
static struct {
    bool is_running, is_reading, is_broken, must_stop;
    int error;
    uint64_t rotation_offset, written_offset, wanted_offset;
    /* Records after this offset are missing from a file that was abandoned. Syncing the next file
     * does not make them durable until that file's base is on disk too. */
    uint64_t complete_until;
} CACHE_ALIGNED state = {.complete_until = UINT64_MAX};

bool appender_syncs_always(void)
{
    return LOAD_RELAXED(policy) == SYNC_ALWAYS;
}

bool appender_is_running(void)
{
    assert(on_storage_thread());
    return state.is_running;
}

bool appender_is_broken(void)
{
    return LOAD_ACQUIRE(state.is_broken);
}

void appender_set_failure(int error)
{
    if (__atomic_exchange_n(&state.error, error, __ATOMIC_SEQ_CST) == error)
        return;
    /* Close the gate first: a writer that was disconnected for this failure may be retrying. */
    storage_gate_set(STORAGE_LOG_HAS_FAILED, error);
    if (error)
        log_line(LOG_LEVEL_WARNING, "Cannot write the append-only file: %s; refusing writes",
                 strerrordesc_np(error));
    else
        log_line(LOG_LEVEL_WARNING, "The append-only file no longer refuses writes");
    held_wake();
    storage_wake();
}

const char *appender_failure(void)
{
    int error = LOAD_RELAXED(state.error);
    return error ? strerrordesc_np(error) : NULL;
}

static int64_t read_unwritten(void)
{
    if (!LOAD_ACQUIRE(state.is_reading))
        return 0;
    uint64_t written = LOAD_RELAXED(state.written_offset), end = journal_end(disk_journal);
    return end > written ? (int64_t)(end - written) : 0;
}
METRIC(aof_buffer_length, "persistence", METRIC_GAUGE,
       "Number of bytes not yet written to the append-only file.", .read = read_unwritten)

/* journal_end is too expensive for every write, so each core checks only every UNCHECKED_BYTES. */
bool appender_has_room(void)
{
    static _Thread_local uint64_t checked_until;
    if (journal_own_bytes() >= checked_until && read_unwritten() < UNWRITTEN_BYTES_MAX)
        checked_until = journal_own_bytes() + UNCHECKED_BYTES;
    return journal_own_bytes() < checked_until;
}

uint64_t appender_bytes_since_rotation(void)
{
    uint64_t rotation = LOAD_RELAXED(state.rotation_offset),
             written = LOAD_RELAXED(state.written_offset);
    return written > rotation ? written - rotation : 0;
}

static bool is_writing(void)
{
    return !LOAD_RELAXED(state.error) && !appender_is_broken() && LOAD_ACQUIRE(state.is_reading);
}

uint64_t appender_written_offset(void)
{
    return LOAD_ACQUIRE(state.written_offset);
}

void appender_wake(void)
{
    io_thread_wake(&thread);
}

enum durability appender_durability(uint64_t offset)
{
    if (!aof_is_wanted())
        return DURABLE;
    if (!appender_syncs_always())
        return offset > appender_written_offset() && is_writing() ? DURABLE_SOON : DURABLE;
    bool is_synced = offset <= syncer_offset();
    if (offset > LOAD_ACQUIRE(state.complete_until))
        return NOT_DURABLE;
    if (is_synced)
        return DURABLE;
    return is_writing() ? DURABLE_SOON : NOT_DURABLE;
}

bool appender_has_synced(uint64_t offset)
{
    return offset <= syncer_offset() && aof_is_wanted() && aof_is_healthy();
}

void appender_set_sync_listener(void (*listener)(void))
{
    sync_listener = listener;
}

void appender_note_listed(void)
{
    assert(on_storage_thread());
    STORE_RELEASE(state.complete_until, UINT64_MAX);
}

static bool mark_broken(int error)
{
    if (error)
        appender_set_failure(error);
    STORE_RELEASE(state.is_broken, true);
    aof_update_gate();
    held_wake();
    storage_wake();
    return false;
}

static void on_sync_result(int error)
{
    if (error) {
        mark_broken(error);
        return;
    }
    held_wake();
    if (LOAD_RELAXED(state.wanted_offset))
        storage_wake();
    if (LOAD_RELAXED(is_rotating))
        io_thread_wake(&thread);
    if (sync_listener)
        sync_listener();
}

static void request_sync(void)
{
    if (requested_offset != reader.offset && descriptor >= 0)
        syncer_request(descriptor, requested_offset = reader.offset);
}

/* Under `always` the old file is synced before the new one gets a byte, so only the last file can
 * be torn. Otherwise that sync only begins first, as in Redis, because replies would wait for it.
 * Returns false if the switch must wait for the syncer. */
static bool switch_files(void)
{
    if (appender_syncs_always() && syncer_offset() < reader.offset) {
        request_sync();
        return false;
    }
    if (descriptor >= 0 && !syncer_request_close(descriptor, requested_offset = reader.offset))
        return false;
    pthread_mutex_lock(&lock);
    descriptor = next_descriptor;
    next_descriptor = -1;
    STORE_RELAXED(is_rotating, false);
    pthread_mutex_unlock(&lock);
    return true;
}

static bool write_until(uint64_t end)
{
    for (;;) {
        struct bytes data = journal_peek(&reader);
        pthread_mutex_lock(&lock);
        uint64_t before_rotation = is_rotating ? state.rotation_offset - reader.offset : UINT64_MAX;
        pthread_mutex_unlock(&lock);
        if (journal_is_lost(&reader))
            return mark_broken(0);
        if (before_rotation == 0 && !switch_files())
            return false;
        if (!data.length || reader.offset >= end)
            return true;
        size_t length = data.length = before_rotation ? MIN(data.length, before_rotation) : 0;
        if (length && !file_write_some(descriptor, &data)) {
            has_write_failed = true;
            appender_set_failure(errno);
            return false;
        }
        journal_advance(&reader, length - data.length);
        STORE_RELEASE(state.written_offset, reader.offset);
    }
}

/* Writes what is due, and requests its sync. Returns how long to sleep unless the thread is
 * woken. */
static uint64_t write_and_sync(void)
{
    static uint64_t sync_due_ns;
    uint64_t start = reader.offset, now_ns = host.monotonic_ns();
    int64_t mode = LOAD_RELAXED(policy);
    bool is_written = write_until(journal_end(disk_journal));
    if (mode == SYNC_ALWAYS || LOAD_RELAXED(state.wanted_offset) > requested_offset ||
        (mode == SYNC_EVERY_SECOND && now_ns >= sync_due_ns)) {
        sync_due_ns = now_ns + NS_PER_S;
        request_sync();
    }
    if (mode != SYNC_ALWAYS && reader.offset != start)
        held_wake();
    if (!is_written)
        return RETRY_NS;
    if (reader.offset != start) {
        if (has_write_failed && !appender_is_broken())
            appender_set_failure(0);
        has_write_failed = false;
        return mode == SYNC_ALWAYS ? ALWAYS_POLL_NS : POLL_NS;
    }
    if (!journal_sleep(&reader))
        return 0;
    return mode == SYNC_EVERY_SECOND ? sync_due_ns - now_ns : NS_PER_S;
}

static uint64_t serve(void)
{
    bool has_work =
        LOAD_ACQUIRE(state.is_reading) && !LOAD_ACQUIRE(state.must_stop) && !appender_is_broken();
    return has_work ? write_and_sync() : NEVER_NS;
}

bool appender_prepare(int prepared, struct buffer *error)
{
    assert(on_storage_thread());
    if (!state.is_running &&
        !(syncer_start(on_sync_result, error) && io_thread_start(&thread, error))) {
        syncer_stop();
        return false;
    }
    state.is_running = true;
    pthread_mutex_lock(&lock);
    bool is_free = next_descriptor < 0;
    if (is_free)
        next_descriptor = prepared;
    pthread_mutex_unlock(&lock);
    if (!is_free)
        buffer_printf(error, "The previous increment is still being written");
    return is_free;
}

void appender_rotate(void)
{
    assert(all_shards_are_held());
    pthread_mutex_lock(&lock);
    uint64_t offset = journal_mark(disk_journal);
    STORE_RELAXED(state.rotation_offset, offset);
    STORE_RELAXED(is_rotating, true);
    pthread_mutex_unlock(&lock);
    if (!state.is_reading) {
        STORE_RELAXED(state.written_offset, offset);
        syncer_skip_to(requested_offset = offset);
        if (journal_open(disk_journal, &reader, offset)) {
            journal_follow_changes(disk_journal, true);
            STORE_RELEASE(state.is_reading, true);
        } else {
            STORE_RELEASE(state.is_broken, true);
        }
    }
    io_thread_wake(&thread);
}

void appender_cancel(void)
{
    assert(on_storage_thread());
    pthread_mutex_lock(&lock);
    if (!is_rotating && next_descriptor >= 0) {
        close(next_descriptor);
        next_descriptor = -1;
    }
    pthread_mutex_unlock(&lock);
}

bool appender_flush(void)
{
    assert(on_storage_thread());
    if (!LOAD_ACQUIRE(state.is_reading))
        return !appender_is_broken();
    uint64_t end = journal_end(disk_journal);
    STORE_RELAXED(state.wanted_offset, end);
    io_thread_wake(&thread);
    while (syncer_offset() < end && !appender_failure() && !appender_is_broken())
        storage_wait();
    STORE_RELAXED(state.wanted_offset, 0);
    return syncer_offset() >= end;
}

bool appender_stop(void)
{
    assert(on_storage_thread());
    if (!state.is_running)
        return true;
    bool is_flushed = appender_flush();
    journal_follow_changes(disk_journal, false);
    STORE_RELEASE(state.must_stop, true);
    io_thread_stop(&thread);
    syncer_stop();
    if (!is_flushed)
        STORE_RELEASE(state.complete_until, MIN(state.complete_until, syncer_offset()));
    journal_close(&reader);
    journal_restart(disk_journal, journal_end(disk_journal) + 1);
    if (descriptor >= 0)
        close(descriptor);
    descriptor = -1;
    is_rotating = has_write_failed = state.is_running = state.must_stop = false;
    appender_cancel();
    STORE_RELEASE(state.is_reading, false);
    STORE_RELEASE(state.is_broken, false);
    held_wake();
    return is_flushed;
}
