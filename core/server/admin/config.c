/* CONFIG GET, SET and RESETSTAT. */
#include "core/base/glob.h"
#include "core/engine/client/auth.h"
#include "core/engine/command/call.h"
#include "core/runtime/core.h"
#include "core/runtime/settings/staged.h"
#include "core/runtime/stats/info.h"

enum { GET_PATTERN_BYTES_MAX = 64 * KIB }; /* each pattern is matched against every name */

static int64_t protected_access;

static const struct setting settings[] = {
    {.name = "enable-protected-configs",
     .type = SETTING_CHOICE,
     .flags = SETTING_AT_START,
     .number = &protected_access,
     .choices = access_names,
     .initial = "no",
     .help = "Whether clients may change settings that name files, such as dir."},
};
REGISTER_SETTINGS(settings)

static size_t reply_if_asked(struct call *call, const struct setting *setting, const char *name)
{
    for (size_t i = 2; name && i < call->argc; i++) {
        if (glob_match_any_case(call->argv[i], bytes_of(name))) {
            struct buffer value = {0};
            setting_format(setting, &value);
            reply_string(call->reply, name);
            reply_buffer(call->reply, &value);
            return 1;
        }
    }
    return 0;
}

static void run_get(struct call *call)
{
    size_t mark = reply_mark(call->reply), count = 0;
    const struct setting *setting;
    size_t pattern_bytes = 0;
    for (size_t i = 2; i < call->argc; i++)
        pattern_bytes += call->argv[i].length + 1;
    if (pattern_bytes > GET_PATTERN_BYTES_MAX) {
        call_error(call, "ERR the patterns cannot be longer than 64 KiB in all");
        return;
    }
    for (size_t i = 0; (setting = setting_at(i)); i++) {
        if (setting->flags & SETTING_DIRECTIVE)
            continue;
        count += reply_if_asked(call, setting, setting->name);
        count += reply_if_asked(call, setting, setting->alias);
    }
    reply_aggregate_at(call->reply, mark, AS_MAP, count);
}

static bool refuse_change(struct call *call, size_t argument, const char *reason)
{
    return call_error(call, "ERR CONFIG SET failed (possibly related to argument '%.*s') - %s",
                      BYTES_SHOWN(call->argv[argument], KIB), reason);
}

static bool check_names(struct call *call)
{
    for (size_t i = 2; i < call->argc; i += 2) {
        const struct setting *setting = setting_find(call->argv[i]);
        if (!setting || setting->flags & SETTING_DIRECTIVE)
            return call_error(call,
                              "ERR Unknown option or number of arguments for CONFIG SET - '%.*s'",
                              BYTES_SHOWN(call->argv[i], KIB));
        if (setting->flags & SETTING_PROTECTED && !auth_has_access(call->client, protected_access))
            return refuse_change(call, i, "can't set protected config");
        if (setting->flags & SETTING_AT_START)
            return refuse_change(call, i, "can't set immutable config");
        for (size_t earlier = 2; earlier < i; earlier += 2)
            if (setting_find(call->argv[earlier]) == setting)
                return refuse_change(call, i, "duplicate parameter");
    }
    return true;
}

static bool change_all(struct call *call)
{
    struct buffer error = {0};
    size_t failed_at;
    bool changed = settings_change(call->argc - 2, call->argv + 2, &error, &failed_at) ||
                   refuse_change(call, 2 + failed_at, buffer_string(&error));
    buffer_free(&error);
    return changed;
}

static void end_staged(void *change)
{
    staged_end(change);
}

/* Loads any staged settings. Returns false if the call has failed, or must wait for that work. */
static bool stage(struct call *call)
{
    size_t first = 2, failed_at = 0;
    while (first < call->argc && !staged_covers(setting_find(call->argv[first])))
        first += 2;
    if (first == call->argc)
        return true;
    if (call->parent)
        return refuse_change(call, first, "it reads files, which a transaction cannot wait for");
    struct staged_change *change = call_kept(call);
    if (!change) {
        if (!(change = staged_new()))
            return call_out_of_memory(call);
        call_keep(call, change, end_staged);
    }
    struct buffer error = {0};
    enum staged_status status =
        staged_poll(change, call->argc - first, call->argv + first, &error, &failed_at);
    if (status == STAGED_PENDING)
        call_wait(call, this_core.now_ns + STAGED_POLL_NS);
    else if (status == STAGED_HAS_FAILED)
        refuse_change(call, first + failed_at, buffer_string(&error));
    buffer_free(&error);
    return status == STAGED_IS_READY;
}

static void run_set(struct call *call)
{
    if (call->argc % 2 ? !call_syntax_error(call) : !check_names(call) || !stage(call))
        return;
    settings_lock();
    if (change_all(call)) {
        if (!call->parent && call_kept(call))
            staged_commit(call_kept(call));
        reply_ok(call->reply);
    }
    settings_unlock();
}

static void run_resetstat(struct call *call)
{
    info_reset();
    reply_ok(call->reply);
}

enum { ADMINISTERS = CMD_ADMIN | CMD_NO_SCRIPT | CMD_LOADING | CMD_STALE };

// clang-format off
static const struct command commands[] = {
    {.name = "config|get", .run = run_get, .arity = -3, .flags = ADMINISTERS,
     .syntax = "pattern [pattern ...]", .summary = "Returns the settings whose names match."},
    {.name = "config|set", .run = run_set, .arity = -4, .flags = ADMINISTERS | CMD_SECRET_ARGUMENTS,
     .tips = TIP_REQUEST_ALL_NODES | TIP_RESPONSE_ALL_SUCCEEDED,
     .syntax = "name value [name value ...]", .summary = "Changes settings: all of them, or none."},
    {.name = "config|resetstat", .run = run_resetstat, .arity = 2, .flags = ADMINISTERS,
     .tips = TIP_REQUEST_ALL_NODES | TIP_RESPONSE_ALL_SUCCEEDED,
     .syntax = "", .summary = "Zeroes INFO's counters."},
};
// clang-format on
REGISTER_COMMANDS(commands)
