#include "core/durability/storage/save.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "core/base/log.h"
#include "core/base/number.h"
#include "core/durability/aof/appender.h"
#include "core/durability/snapshot/loading.h"
#include "core/durability/storage/gate.h"
#include "core/durability/storage/held.h"
#include "core/durability/storage/snapshot_file.h"
#include "core/durability/storage/storage.h"
#include "core/engine/client/client.h"
#include "core/runtime/core.h"
#include "core/runtime/file.h"
#include "core/runtime/host.h"
#include "core/runtime/module.h"
#include "core/runtime/settings/setting.h"
#include "core/runtime/stats/info.h"

enum { POINTS_MAX = 32 };
#define RETRY_NS (5 * NS_PER_S)
#define BEGIN_TIMEOUT_NS NS_PER_S

struct points {
    size_t count;
    int64_t seconds[POINTS_MAX], changes[POINTS_MAX];
};

/* The settings lock guards these variables. */
static struct points points;
static char *points_text, *file_name;
static int64_t stops_writes;
static bool has_failed;

/* Only the storage thread and its snapshot callback write these fields, except for `is_wanted`,
 * `is_unwanted`, `flushes` and `requests`. Any thread reads them. */
static struct {
    bool is_wanted, is_running;
    bool is_unwanted; /* BGSAVE CANCEL has come since a background save was last asked for */
    int64_t saved_changes, changes_at_begin, saved_unix_s, last_duration_s, count;
    int64_t failures_in_a_row;
    uint64_t saved_ns, start_ns;
    uint64_t begun_count; /* the background saves that have reached their snapshot point */
    uint64_t flushes, followed_flushes;
    uint64_t requests, answered_requests, saved_requests; /* these count SAVE commands */
} state = {.last_duration_s = -1};

/* The save in progress. It serves every FLUSHALL and SAVE that came before it began. */
static struct running {
    bool is_active, is_for_job;
    uint64_t flushes, requests;
    char name[NAME_MAX + 1];
    struct snapshot_file file;
    struct buffer error;
} running;

static const char *parse_points(struct bytes text)
{
    struct points parsed = {0};
    for (size_t i = 0; text.length; parsed.count = ++i)
        if (i == POINTS_MAX || !parse_integer(bytes_take_until(&text, " "), &parsed.seconds[i]) ||
            !parse_integer(bytes_take_until(&text, " "), &parsed.changes[i]) ||
            parsed.seconds[i] < 1 || parsed.changes[i] < 0)
            return "Invalid save parameters";
    points = parsed;
    return NULL;
}

static void update_gate(void)
{
    storage_gate_set(STORAGE_SAVE_HAS_FAILED, has_failed && stops_writes && points.count);
}

static const struct setting settings[] = {
    {.name = "save",
     .type = SETTING_TEXT,
     .flags = SETTING_WORDS | SETTING_REPEATS,
     .text = &points_text,
     .separator = " ",
     .initial = "3600 1 300 100 60 10000",
     .parse = parse_points,
     .changed = update_gate,
     .help = "Save points, as pairs of seconds and changes: a snapshot is saved once both of a "
             "pair are reached, and at shutdown. Empty for no snapshots."},
    {.name = "dbfilename",
     .type = SETTING_TEXT,
     .flags = SETTING_PROTECTED,
     .text = &file_name,
     .initial = "dump.rdb",
     .parse = file_check_name,
     .help = "Name of the snapshot file, within dir. It is loaded at startup."},
    {.name = "stop-writes-on-bgsave-error",
     .type = SETTING_BOOLEAN,
     .number = &stops_writes,
     .initial = "yes",
     .changed = update_gate,
     .help = "Whether writes are refused while there are save points and the last save failed."},
};
REGISTER_SETTINGS(settings)

bool save_has_points(void)
{
    settings_lock();
    bool has_points = points.count;
    settings_unlock();
    return has_points;
}

void save_file_name(char name[static NAME_MAX + 1])
{
    settings_lock();
    (void)snprintf(name, NAME_MAX + 1, "%s", file_name);
    settings_unlock();
}

static int64_t total_changes(void)
{
    return metric_total(metric_find("total_changes"));
}

static void note_failure(bool failed)
{
    settings_lock();
    STORE_RELAXED(has_failed, failed);
    STORE_RELAXED(state.failures_in_a_row, failed ? state.failures_in_a_row + 1 : 0);
    update_gate();
    settings_unlock();
}

static void note_saved_at(int64_t changes)
{
    STORE_RELAXED(state.saved_changes, changes);
    STORE_RELAXED(state.saved_unix_s, host.unix_us() / 1000000);
    state.saved_ns = host.monotonic_ns();
}

void save_note_saved(void)
{
    note_saved_at(total_changes());
}

static void note_begun(struct snapshot_sink *sink, struct buffer *fields)
{
    (void)sink, (void)fields;
    state.changes_at_begin = total_changes();
    STORE_RELAXED(state.begun_count, state.begun_count + LOAD_RELAXED(state.is_running));
}

static void begin_save(bool is_for_job)
{
    running = (struct running){.is_active = true,
                               .is_for_job = is_for_job,
                               .flushes = LOAD_ACQUIRE(state.flushes),
                               .requests = LOAD_ACQUIRE(state.requests)};
    save_file_name(running.name);
    STORE_RELAXED(state.start_ns, host.monotonic_ns());
    running.file = (struct snapshot_file){
        .directory = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC),
        .name = running.name,
        .on_snapshot_point = note_begun,
        .is_background = !is_for_job && running.requests == state.answered_requests};
    if (running.file.directory < 0)
        file_fail(&running.error, "open the folder of", running.name);
    else
        snapshot_file_begin(&running.file, &running.error);
}

/* stop-writes-on-bgsave-error applies to a save whose failure no client is told of. */
static void report_outcome(bool is_saved)
{
    bool follows_flush = running.flushes != state.followed_flushes;
    if (!is_saved && (state.is_running || (follows_flush && !running.is_for_job)) &&
        !loading_has_lost_data())
        note_failure(true);
    if (state.is_running) {
        STORE_RELAXED(state.last_duration_s,
                      (int64_t)((host.monotonic_ns() - state.start_ns) / NS_PER_S));
        info_note_outcome();
        STORE_RELEASE(state.is_running, false);
    }
    if (is_saved)
        STORE_RELAXED(state.saved_requests, running.requests);
    STORE_RELEASE(state.answered_requests, running.requests);
    if (follows_flush && (is_saved || !running.is_for_job)) {
        (void)!appender_flush(); /* a restart loads the append-only file, if there is one */
        STORE_RELEASE(state.followed_flushes, running.flushes);
        held_wake();
    }
}

static bool is_cancelled_by_client(void)
{
    return state.is_running && LOAD_RELAXED(state.is_unwanted);
}

/* Waits for the running save. All that a cancelled save was for remains due, except for the BGSAVE
 * that a client has cancelled. */
static bool end_save(void)
{
    bool is_saved = snapshot_file_end(&running.file);
    running.is_active = false;
    if (running.file.directory >= 0)
        close(running.file.directory);
    if (is_saved) {
        note_saved_at(state.changes_at_begin);
        note_failure(false);
        STORE_RELAXED(state.count, state.count + 1);
        log_line(LOG_LEVEL_NOTICE, "DB saved on disk: %s, %" PRIu64 " bytes in %.3f seconds",
                 running.name, running.file.sink.length + sizeof running.file.sink.checksum,
                 (double)(state.saved_ns - state.start_ns) / NS_PER_S);
    } else {
        log_line(LOG_LEVEL_WARNING, "%s; the last good snapshot stays",
                 buffer_string(&running.error));
    }
    buffer_free(&running.error);
    if (is_saved || !running.file.is_cancelled) {
        report_outcome(is_saved);
    } else if (state.is_running) {
        if (!is_cancelled_by_client())
            STORE_RELAXED(state.is_wanted, true);
        STORE_RELEASE(state.is_running, false);
    }
    return is_saved;
}

void save_interrupt(void)
{
    assert(on_storage_thread());
    if (running.is_active) {
        snapshot_file_cancel(&running.file);
        end_save();
    }
}

bool save_now(void)
{
    assert(on_storage_thread());
    if (running.is_active)
        end_save();
    begin_save(true);
    return end_save();
}

static bool point_is_reached(void)
{
    if (!save_has_points() || loading_has_lost_data())
        return false;
    uint64_t now_ns = host.monotonic_ns();
    int64_t seconds = (int64_t)((now_ns - state.saved_ns) / NS_PER_S);
    int64_t changes = total_changes() - state.saved_changes;
    settings_lock();
    bool is_reached = has_failed && points.count && now_ns > state.start_ns + RETRY_NS;
    for (size_t i = 0; i < points.count && !has_failed; i++)
        is_reached |= seconds >= points.seconds[i] && changes >= points.changes[i];
    settings_unlock();
    return is_reached;
}

/* FLUSHALL supersedes a running save. A save that follows an earlier FLUSHALL is left to finish,
 * since it has little to write, and a series of them could otherwise keep any from finishing. */
static bool supervise(void)
{
    if (is_cancelled_by_client() || (LOAD_ACQUIRE(state.flushes) != running.flushes &&
                                     running.flushes == state.followed_flushes))
        snapshot_file_cancel(&running.file);
    if (!snapshot_file_is_done(&running.file))
        return false;
    end_save();
    return true;
}

/* The save after a FLUSHALL does not count as a background save, so that it never makes SAVE or
 * BGSAVE fail. */
bool save_housekeeping(void)
{
    assert(on_storage_thread());
    if (running.is_active)
        return supervise();
    if (loading_is_on())
        return false;
    bool is_wanted = LOAD_RELAXED(state.is_wanted);
    if (is_wanted || point_is_reached()) {
        if (!is_wanted)
            STORE_RELAXED(state.is_unwanted, false);
        STORE_RELAXED(state.start_ns, host.monotonic_ns());
        STORE_RELAXED(state.is_running, true);
        STORE_RELEASE(state.is_wanted, false);
    } else if (LOAD_ACQUIRE(state.flushes) == state.followed_flushes &&
               LOAD_ACQUIRE(state.requests) == state.answered_requests) {
        return false;
    }
    begin_save(false);
    return true;
}

bool save_has_followed(uint64_t flush_number)
{
    return LOAD_ACQUIRE(state.followed_flushes) >= flush_number;
}

static void want_save(void)
{
    STORE_RELAXED(state.is_unwanted, false);
    STORE_RELAXED(state.is_wanted, true);
    storage_wake();
}

static int64_t read_in_progress(void)
{
    return LOAD_ACQUIRE(state.is_wanted) || LOAD_ACQUIRE(state.is_running);
}

void save_soon(void)
{
    if (save_has_points())
        want_save();
}

/* Once FLUSHALL has been answered, a restart must not bring back the keys that it has removed. */
static void follow_flush(int db, struct client *client)
{
    if (db >= 0 || !client || !save_has_points())
        return;
    uint64_t number = __atomic_add_fetch(&state.flushes, 1, __ATOMIC_RELEASE);
    if (!(client->flags & CLIENT_REPLAYS))
        held_await_save(client, number);
    storage_wake();
}
CHANGE_LISTENER(LISTENER_SAVE, .flushed = follow_flush)

/* This cannot be done in AT_LOAD, because the listener may not be registered by then. */
static bool start(struct buffer *error)
{
    (void)error;
    change_listen(LISTENER_SAVE, true);
    return true;
}
MODULE(save, .start = start)

static bool is_idle(struct call *call)
{
    return !read_in_progress() || call_error(call, "ERR Background save already in progress");
}

static void free_kept(void *kept)
{
    memory_free(MEMORY_BUFFERS, kept);
}

static void run_save(struct call *call)
{
    uint64_t *number = call_kept(call);
    if (!number) {
        if (!is_idle(call))
            return;
        if (!(number = memory_alloc(MEMORY_BUFFERS, sizeof *number))) {
            call_out_of_memory(call);
            return;
        }
        *number = __atomic_add_fetch(&state.requests, 1, __ATOMIC_RELEASE);
        call_keep_for_reply(call, number, free_kept);
        storage_wake();
    }
    if (LOAD_ACQUIRE(state.answered_requests) < *number)
        call_wait(call, this_core.now_ns + NS_PER_MS);
    else if (LOAD_RELAXED(state.saved_requests) >= *number)
        reply_ok(call->reply);
    else
        call_error(call, "ERR the snapshot could not be saved; the server's log has the cause");
}

struct awaited_begin {
    uint64_t begun_before, until_ns;
};

/* A save that is only scheduled begins, and is cancelled at once. */
static void cancel_bgsave(struct call *call)
{
    if (!read_in_progress()) {
        call_error(call, "ERR Background saving is currently not in progress or scheduled");
        return;
    }
    STORE_RELAXED(state.is_unwanted, true);
    storage_wake();
    reply_status(call->reply, "Background saving cancelled");
}

/* The reply "started" promises that the snapshot contains none of the client's later writes, so
 * BGSAVE waits for the snapshot point. */
static void run_bgsave(struct call *call)
{
    if (call->argc == 2 && call_option_is(call, 1, "cancel")) {
        cancel_bgsave(call);
        return;
    }
    struct awaited_begin *awaited = call_kept(call);
    if (!awaited) {
        if (call->argc > 2 || (call->argc == 2 && !call_option_is(call, 1, "schedule"))
                ? !call_syntax_error(call)
                : !is_idle(call))
            return;
        if (!call->parent && (awaited = memory_alloc(MEMORY_BUFFERS, sizeof *awaited))) {
            *awaited = (struct awaited_begin){.begun_before = LOAD_RELAXED(state.begun_count),
                                              .until_ns = this_core.now_ns + BEGIN_TIMEOUT_NS};
            call_keep_for_reply(call, awaited, free_kept);
        }
        want_save();
    }
    if (awaited &&
        (LOAD_RELAXED(state.begun_count) != awaited->begun_before || !read_in_progress()))
        reply_status(call->reply, "Background saving started");
    else if (awaited && this_core.now_ns < awaited->until_ns)
        call_wait(call, this_core.now_ns + NS_PER_MS / 4);
    else
        reply_status(call->reply, "Background saving scheduled");
}

static int64_t read_last_save(void)
{
    return LOAD_RELAXED(state.saved_unix_s);
}

static void run_lastsave(struct call *call)
{
    reply_integer(call->reply, read_last_save());
}

static int64_t read_changes(void)
{
    return total_changes() - LOAD_RELAXED(state.saved_changes);
}

static int64_t read_count(void)
{
    return LOAD_RELAXED(state.count);
}

static int64_t read_failures(void)
{
    return LOAD_RELAXED(state.failures_in_a_row);
}

METRIC(rdb_saves_consecutive_failures, "persistence", METRIC_GAUGE,
       "Number of background saves that have failed since the last good snapshot.",
       .read = read_failures)
METRIC(rdb_changes_since_last_save, "persistence", METRIC_GAUGE,
       "Number of changes since the last saved snapshot.", .read = read_changes)
METRIC(rdb_bgsave_in_progress, "persistence", METRIC_GAUGE,
       "1 while a background save is running or queued.", .read = read_in_progress)
METRIC(rdb_last_save_time, "persistence", METRIC_GAUGE,
       "Unix time of the last saved snapshot, or else of startup.", .read = read_last_save)
METRIC(rdb_saves, "persistence", METRIC_GAUGE, "Number of snapshots saved since startup.",
       .read = read_count)

static void write_info(struct buffer *out)
{
    uint64_t start_ns = LOAD_RELAXED(state.start_ns), running_ns = host.monotonic_ns() - start_ns;
    info_line(out, "rdb_last_bgsave_status:%s", LOAD_RELAXED(has_failed) ? "err" : "ok");
    info_line(out, "rdb_last_bgsave_time_sec:%" PRId64, LOAD_RELAXED(state.last_duration_s));
    info_line(out, "rdb_current_bgsave_time_sec:%" PRId64,
              LOAD_RELAXED(state.is_running) ? (int64_t)(running_ns / NS_PER_S) : -1);
}
INFO_WRITER(save_writer, "persistence", .write = write_info)

// clang-format off
static const struct command commands[] = {
    {.name = "save", .run = run_save, .arity = 1, .flags = CMD_ADMIN | CMD_NO_SCRIPT | CMD_NO_MULTI,
     .reported_flags = CMD_NO_ASYNC_LOADING,
     .syntax = "",
     .summary = "Saves a snapshot, and answers once it is on disk. Other clients are served "
                "meanwhile."},
    {.name = "bgsave", .run = run_bgsave, .arity = -1, .flags = CMD_ADMIN | CMD_NO_SCRIPT,
     .reported_flags = CMD_NO_ASYNC_LOADING,
     .syntax = "[SCHEDULE|CANCEL]", .summary = "Starts saving a snapshot."},
    {.name = "lastsave", .run = run_lastsave, .arity = 1,
     .flags = CMD_LOADING | CMD_STALE | CMD_FAST, .categories = ACL_ADMIN | ACL_DANGEROUS,
     .tips = TIP_NONDETERMINISTIC,
     .syntax = "", .summary = "Returns the Unix time of the last saved snapshot."},
};
// clang-format on
REGISTER_COMMANDS(commands)
