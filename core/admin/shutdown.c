/* SHUTDOWN, in a server that keeps nothing on disk. */
#include "core/base/log.h"
#include "core/client/client.h"
#include "core/command/call.h"
#include "core/server/server.h"
#include "core/settings/setting.h"
#include "core/stats/info.h"

static char *save_points, *append_only;

static const char *check_no_save_points(struct bytes value)
{
    return value.length ? "this server does not write snapshots" : NULL;
}

static const char *check_no_log(struct bytes value)
{
    return bytes_is(value, "no") ? NULL : "this server does not write an append-only file";
}

static const struct setting settings[] = {
    {"save", SETTING_TEXT, SETTING_WORDS, .text = &save_points, .initial = "",
     .parse = check_no_save_points, .help = "Must be empty: there are no snapshots."},
    {"appendonly", SETTING_TEXT, .text = &append_only, .initial = "no", .parse = check_no_log,
     .help = "Must be no: there is no append-only file."},
};
REGISTER_SETTINGS(settings)

static void write_persistence(struct buffer *out)
{
    info_line(out, "loading:0\r\naof_enabled:0");
}
INFO_WRITER(persistence_writer, "persistence", write_persistence)

void server_request_shutdown(void)
{
    host.shut_down();
}

static void run_shutdown(struct call *call)
{
    for (size_t i = 1; i < call->argc; i++) {
        if (call_option_is(call, i, "abort")) {
            call_error(call, "ERR No shutdown in progress.");
            return;
        }
        if (call_option_is(call, i, "save")) {
            call_error(call, "ERR this server does not write snapshots");
            return;
        }
        if (!call_option_is(call, i, "nosave") && !call_option_is(call, i, "now") &&
            !call_option_is(call, i, "force")) {
            call_syntax_error(call);
            return;
        }
    }
    log_line(LOG_LEVEL_NOTICE, "A client has asked for a shutdown");
    client_close(call->client);
    server_request_shutdown();
}

// clang-format off
static const struct command commands[] = {
    {"shutdown", run_shutdown, -1,
     CMD_ADMIN | CMD_NO_SCRIPT | CMD_LOADING | CMD_STALE | CMD_NO_MULTI | CMD_ALLOW_BUSY, 0, NO_KEYS,
     "[NOSAVE] [NOW] [FORCE] [ABORT]", "Stops the server."},
};
// clang-format on
REGISTER_COMMANDS(commands)
