#include "core/durability/storage/load.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/log.h"
#include "core/durability/aof/aof.h"
#include "core/durability/replication/recovery.h"
#include "core/durability/replication/role.h"
#include "core/durability/snapshot/loading.h"
#include "core/durability/storage/gate.h"
#include "core/durability/storage/save.h"
#include "core/durability/storage/shutdown.h"
#include "core/durability/storage/snapshot_file.h"
#include "core/durability/storage/storage.h"
#include "core/runtime/core.h"
#include "core/runtime/file.h"
#include "core/runtime/host.h"
#include "core/session/connection/debug.h"
#include "core/store/journal/journal.h"

enum reload_option { RELOAD_WITHOUT_SAVING = 1 << 0, RELOAD_FROM_LOG = 1 << 1 };

static bool loads_at_start;

/* After any error but ENOENT the file counts as present and empty, so the load reports the
 * error. */
static bool snapshot_exists(uint64_t *bytes)
{
    char name[NAME_MAX + 1];
    struct stat status = {0};
    save_file_name(name);
    bool exists = stat(name, &status) == 0 || errno != ENOENT;
    *bytes = (uint64_t)status.st_size;
    return exists;
}

void load_prepare(void)
{
    assert(!on_core());
    uint64_t bytes;
    loads_at_start =
        (snapshot_exists(&bytes) || aof_is_wanted()) && loading_begin(aof_is_wanted() ? 0 : bytes);
}

static bool load_snapshot(bool keeps_expired_keys, struct buffer *error)
{
    char name[NAME_MAX + 1];
    save_file_name(name);
    int descriptor = open(name, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return file_fail(error, "open", name);
    struct buffer cause = {0};
    uint64_t length;
    bool is_loaded = snapshot_file_load(descriptor, keeps_expired_keys, &length, &cause);
    off_t surplus = lseek(descriptor, 0, SEEK_END) - (off_t)length;
    if (!is_loaded)
        buffer_printf(error, "Cannot load %s %s", name, buffer_string(&cause));
    else if (surplus > 0)
        log_line(LOG_LEVEL_WARNING, "Ignoring %jd bytes after the end of the snapshot in %s",
                 (intmax_t)surplus, name);
    buffer_free(&cause);
    close(descriptor);
    return is_loaded;
}

/* After a failure the server stays in the loading state, which prevents every save. */
static bool finish_load(bool is_loaded, bool is_new_data, uint64_t start_ns, struct buffer *error)
{
    if (is_loaded) {
        log_line(LOG_LEVEL_NOTICE, "DB loaded from disk: %.3f seconds",
                 (double)(host.monotonic_ns() - start_ns) / NS_PER_S);
        save_note_saved();
        loading_end(is_new_data);
    } else if (!storage_cores_have_stopped()) {
        shutdown_for_failure(buffer_string(error));
    }
    buffer_free(error);
    return is_loaded;
}

/* An append-only file that is switched on for the first time starts from the snapshot, if there is
 * one. Writers wait until the file has been written. */
void load_at_start(void)
{
    assert(on_storage_thread());
    if (!loads_at_start)
        return;
    uint64_t start_ns = host.monotonic_ns(), bytes;
    struct buffer error = {0};
    bool has_log = aof_is_wanted() && aof_exists();
    /* A primary whose replicas may resume must send them a DEL for each expired key. */
    bool keeps_expired_keys = role_is_replica() || recovery_is_holding();
    bool is_loaded = has_log
                         ? aof_load(&error)
                         : !snapshot_exists(&bytes) || load_snapshot(keeps_expired_keys, &error);
    storage_gate_set(STORAGE_IS_FROZEN, true);
    if (!finish_load(is_loaded && (!has_log || aof_resume(&error)), false, start_ns, &error))
        return;
    if (aof_finish())
        storage_unfreeze();
    else if (!storage_is_interrupted())
        shutdown_for_failure("Cannot write the append-only file; the line before has the cause");
}

static uint64_t empty_keyspace(void *unused)
{
    (void)unused;
    loading_empty_keyspace();
    return NEVER_NS;
}

/* Expired keys are loaded too if changes are being logged, because the log must record their
 * removal. */
static bool reload_frozen(unsigned options)
{
    uint64_t start_ns = host.monotonic_ns(), bytes = 0;
    bool is_from_log = options & RELOAD_FROM_LOG;
    if ((!options && !save_now()) ||
        !(is_from_log ? aof_finish() && aof_exists() : snapshot_exists(&bytes)) ||
        !loading_begin(bytes))
        return false;
    if (is_from_log)
        aof_stop();
    struct buffer error = {0};
    bool is_loaded = storage_run_on_core(empty_keyspace, NULL, true) &&
                     (is_from_log ? aof_load(&error) && (!aof_is_wanted() || aof_resume(&error))
                                  : load_snapshot(change_is_logged(), &error));
    if (options)
        journal_restart(replica_journal, journal_end(replica_journal) + 1);
    return finish_load(is_loaded, options == RELOAD_WITHOUT_SAVING, start_ns, &error);
}

static bool reload(unsigned options)
{
    bool is_reloaded = storage_freeze() && reload_frozen(options);
    storage_unfreeze();
    return is_reloaded;
}

static void ask_for_reload(struct call *call, unsigned options)
{
    static const struct storage_job job = {.run = reload};
    if (!debug_is_allowed(call))
        return;
    enum storage_answer answer = call->parent ? STORAGE_FAILED : storage_ask(call, &job, options);
    if (answer == STORAGE_SUCCEEDED)
        reply_ok(call->reply);
    else if (answer == STORAGE_FAILED)
        call_error(call, "ERR Error trying to load the %s, check server logs.",
                   options & RELOAD_FROM_LOG ? "AOF files" : "RDB dump");
}

static void run_reload(struct call *call)
{
    if (call->argc == 2 || (call->argc == 3 && call_option_is(call, 2, "nosave")))
        ask_for_reload(call, call->argc == 3 ? RELOAD_WITHOUT_SAVING : 0);
    else
        call_error(call, "ERR DEBUG RELOAD only supports the NOSAVE option.");
}

static void run_loadaof(struct call *call)
{
    ask_for_reload(call, RELOAD_FROM_LOG);
}

enum { RELOADS = (DEBUG_FLAGS & ~CMD_LOADING) | CMD_NO_MULTI };

// clang-format off
static const struct command commands[] = {
    {.name = "debug|reload", .run = run_reload, .arity = -2, .flags = RELOADS,
     .syntax = "[NOSAVE]",
     .summary = "Saves a snapshot, empties the keyspace and loads the snapshot."},
    {.name = "debug|loadaof", .run = run_loadaof, .arity = 2, .flags = RELOADS,
     .syntax = "", .summary = "Empties the keyspace and loads the append-only file."},
};
// clang-format on
REGISTER_COMMANDS(commands)
