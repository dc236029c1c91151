#include "core/durability/storage/save.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "core/base/log.h"
#include "core/base/number.h"
#include "core/durability/aof/aof.h"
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

/* Only the storage thread and its snapshot callback write these fields, except for `is_wanted` and
 * `flushes`. Any thread reads them. */
static struct {
    bool is_wanted, is_running;
    int64_t saved_changes, changes_at_begin, saved_unix_s, last_duration_s, count;
    uint64_t saved_ns, start_ns;
    uint64_t begun_count; /* the background saves that have reached their snapshot point */
    uint64_t flushes, followed_flushes;
} state = {.last_duration_s = -1};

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

bool save_now(bool is_urgent)
{
    assert(on_storage_thread());
    char name[NAME_MAX + 1];
    save_file_name(name);
    struct snapshot_sink sink = {.on_snapshot_point = note_begun, .is_urgent = is_urgent};
    struct buffer error = {0};
    STORE_RELAXED(state.start_ns, host.monotonic_ns());
    int directory = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool is_saved = directory < 0 ? file_fail(&error, "open the folder of", name)
                                  : snapshot_file_write(directory, name, &sink, &error);
    if (directory >= 0)
        close(directory);
    if (is_saved) {
        note_saved_at(state.changes_at_begin);
        note_failure(false);
        STORE_RELAXED(state.count, state.count + 1);
        log_line(LOG_LEVEL_NOTICE, "DB saved on disk: %s, %" PRIu64 " bytes in %.3f seconds", name,
                 sink.length + sizeof sink.checksum,
                 (double)(state.saved_ns - state.start_ns) / NS_PER_S);
    } else {
        log_line(LOG_LEVEL_WARNING, "%s; the last good snapshot stays", buffer_string(&error));
    }
    buffer_free(&error);
    return is_saved;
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

/* Makes a save whose failure no client is told of, so stop-writes-on-bgsave-error applies. */
static void save_or_note_failure(void)
{
    if (!save_now(false) && !storage_is_interrupted() && !loading_has_lost_data())
        note_failure(true);
}

static void save_in_background(void)
{
    STORE_RELAXED(state.start_ns, host.monotonic_ns());
    STORE_RELAXED(state.is_running, true);
    STORE_RELEASE(state.is_wanted, false);
    save_or_note_failure();
    STORE_RELAXED(state.last_duration_s,
                  (int64_t)((host.monotonic_ns() - state.start_ns) / NS_PER_S));
    info_note_outcome();
    STORE_RELEASE(state.is_running, false);
}

/* The save after a FLUSHALL does not count as a background save, so that it never makes SAVE or
 * BGSAVE fail. */
bool save_housekeeping(void)
{
    assert(on_storage_thread());
    uint64_t flushes = LOAD_ACQUIRE(state.flushes);
    if (loading_is_on())
        return false;
    if (LOAD_RELAXED(state.is_wanted) || point_is_reached())
        save_in_background();
    else if (flushes != state.followed_flushes)
        save_or_note_failure();
    else
        return false;
    if (flushes != state.followed_flushes && !storage_is_interrupted()) {
        (void)!appender_flush(); /* a restart loads the append-only file, if there is one */
        STORE_RELEASE(state.followed_flushes, flushes);
        held_wake();
    }
    return true;
}

bool save_has_followed(uint64_t flush_number)
{
    return LOAD_ACQUIRE(state.followed_flushes) >= flush_number;
}

static void want_save(void)
{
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

static bool save_for_client(unsigned options)
{
    (void)options;
    return save_now(false);
}

static void run_save(struct call *call)
{
    static const struct storage_job job = {.run = save_for_client};
    if (!(call->flags & CALL_RESUMED) && !is_idle(call))
        return;
    enum storage_answer answer = storage_ask(call, &job, 0);
    if (answer == STORAGE_SUCCEEDED)
        reply_ok(call->reply);
    else if (answer == STORAGE_FAILED)
        call_error(call, "ERR the snapshot could not be saved; the server's log has the cause");
}

struct awaited_begin {
    uint64_t begun_before, until_ns;
};

static void free_awaited_begin(void *awaited)
{
    memory_free(MEMORY_BUFFERS, awaited);
}

/* The reply "started" promises that the snapshot contains none of the client's later writes, so
 * BGSAVE waits for the snapshot point. */
static void run_bgsave(struct call *call)
{
    struct awaited_begin *awaited = call_kept(call);
    if (!awaited) {
        if (call->argc > 2 || (call->argc == 2 && !call_option_is(call, 1, "schedule"))
                ? !call_syntax_error(call)
                : !is_idle(call))
            return;
        if (!call->parent && !aof_is_rewriting() &&
            (awaited = memory_alloc(MEMORY_BUFFERS, sizeof *awaited))) {
            *awaited = (struct awaited_begin){.begun_before = LOAD_RELAXED(state.begun_count),
                                              .until_ns = this_core.now_ns + BEGIN_TIMEOUT_NS};
            call_keep_for_reply(call, awaited, free_awaited_begin);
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
     .syntax = "",
     .summary = "Saves a snapshot, and answers once it is on disk. Other clients are served "
                "meanwhile."},
    {.name = "bgsave", .run = run_bgsave, .arity = -1, .flags = CMD_ADMIN | CMD_NO_SCRIPT,
     .syntax = "[SCHEDULE]", .summary = "Starts saving a snapshot."},
    {.name = "lastsave", .run = run_lastsave, .arity = 1,
     .flags = CMD_LOADING | CMD_STALE | CMD_FAST, .categories = ACL_ADMIN | ACL_DANGEROUS,
     .syntax = "", .summary = "Returns the Unix time of the last saved snapshot."},
};
// clang-format on
REGISTER_COMMANDS(commands)
