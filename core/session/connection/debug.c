#include "core/session/connection/debug.h"

#include <time.h>

#include "core/engine/client/auth.h"
#include "core/runtime/settings/setting.h"
#include "core/store/expiry/expiry.h"

enum { SLEEP_MAX_S = 3600 };

static int64_t debug_access;

static const struct setting settings[] = {
    {.name = "enable-debug-command",
     .type = SETTING_CHOICE,
     .flags = SETTING_AT_START,
     .number = &debug_access,
     .choices = access_names,
     .initial = "no",
     .help = "Which clients may use the DEBUG command."},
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

/* DEBUG SLEEP simulates a slow command, so it really blocks its core with every shard locked. */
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
    {.name = "debug", .arity = -2, .flags = DEBUG_FLAGS,
     .syntax = "", .summary = "A container for subcommands that test suites use."},
    {.name = "debug|set-active-expire", .run = run_set_active_expire, .arity = 3,
     .flags = DEBUG_FLAGS,
     .syntax = "0|1", .summary = "Turns active expiry off (0) or on (1)."},
    {.name = "debug|sleep", .run = run_sleep, .arity = 3, .flags = DEBUG_FLAGS | CMD_ALL_SHARDS,
     .syntax = "seconds",
     .summary = "Blocks this core and all commands on keys for the given time."},
};
// clang-format on
REGISTER_COMMANDS(commands)
