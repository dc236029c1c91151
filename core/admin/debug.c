#include "core/admin/debug.h"

#include <time.h>

#include "core/connection/auth.h"
#include "core/expiry/expiry.h"
#include "core/settings/setting.h"

enum { SLEEP_MAX_S = 3600 };

static int64_t debug_access;

static const struct setting settings[] = {
    {"enable-debug-command", SETTING_CHOICE, SETTING_AT_START, .number = &debug_access,
     .choices = access_names, .initial = "no", .help = "Who may use DEBUG."},
};
REGISTER_SETTINGS(settings)

bool debug_is_allowed(struct call *call)
{
    return auth_has_access(call->client, debug_access) ||
           call_error(call, "ERR DEBUG command not allowed. Start the server with "
                            "enable-debug-command set to \"yes\", or to \"local\" for loopback.");
}

static void run_set_active_expire(struct call *call)
{
    int64_t on;
    if (debug_is_allowed(call) && call_integer(call, 2, &on)) {
        expiry_hold(HOLD_FOR_DEBUG, !on);
        reply_ok(call->reply);
    }
}

/* It stands for a slow command, so it does stop its core, with every shard locked. */
static void run_sleep(struct call *call)
{
    double seconds;
    if (!debug_is_allowed(call) || !call_double(call, 2, &seconds))
        return;
    uint64_t length_ns = (uint64_t)(MIN(MAX(seconds, 0), SLEEP_MAX_S) * NS_PER_S);
    nanosleep(&(struct timespec){(time_t)(length_ns / NS_PER_S), (long)(length_ns % NS_PER_S)},
              NULL);
    reply_ok(call->reply);
}

// clang-format off
static const struct command commands[] = {
    {"debug|set-active-expire", run_set_active_expire, 3, DEBUG_FLAGS, 0, NO_KEYS,
     "0|1", "With 0, dead keys stay until a command comes upon them."},
    {"debug|sleep", run_sleep, 3, DEBUG_FLAGS | CMD_ALL_SHARDS, 0, NO_KEYS,
     "seconds", "Stops this core, and every command on keys."},
};
// clang-format on
REGISTER_COMMANDS(commands)
