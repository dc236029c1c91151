#include "core/session/observe/redact.h"

#include "core/runtime/settings/setting.h"

static bool is_harmless_setting(const struct call *call, size_t argument)
{
    bool is_name = argument % 2 == 0;
    const struct setting *setting = setting_find(call->argv[argument - !is_name]);
    return setting && (is_name || !(setting->flags & SETTING_SECRET));
}

/* Parses HELLO protocol [AUTH user password] [SETNAME name], with the options in either order. */
static bool is_harmless_hello_argument(const struct call *call, size_t argument)
{
    enum { ARGUMENTS_MAX = 7 };
    if (argument == 1)
        return call->argv[1].length == 1;
    for (size_t at = 2; at <= argument && argument < ARGUMENTS_MAX;) {
        bool authenticates = call_option_is(call, at, "auth");
        if (!authenticates && !call_option_is(call, at, "setname"))
            return false;
        if (argument == at || (argument == at + 1 && !authenticates))
            return true;
        at += authenticates ? 3 : 2;
    }
    return false;
}

/* Parses MIGRATE host port key db milliseconds [COPY] [REPLACE] [AUTH password | AUTH2 user
 * password] [KEYS key ...]. */
static bool is_harmless_migrate_argument(const struct call *call, size_t argument)
{
    enum { DB_AT = 4, TIMEOUT_AT, OPTIONS_AT, OPTIONS_END_MAX = 16 };
    int64_t number;
    if (call->argc < OPTIONS_AT || !parse_integer(call->argv[DB_AT], &number) ||
        !parse_integer(call->argv[TIMEOUT_AT], &number))
        return false;
    for (size_t at = OPTIONS_AT; at <= argument && at < OPTIONS_END_MAX; at++) {
        size_t secrets = call_option_is(call, at, "auth") + 2U * call_option_is(call, at, "auth2");
        if (call_option_is(call, at, "keys"))
            return true;
        if (!secrets && !call_option_is(call, at, "copy") && !call_option_is(call, at, "replace"))
            return false;
        if (at == argument)
            return true;
        at += secrets;
    }
    return argument < OPTIONS_AT;
}

struct bytes redact_argument(const struct call *call, size_t argument)
{
    const struct command *command = call->command;
    bool is_harmless =
        !(command->flags & CMD_SECRET_ARGUMENTS) || argument < (command->container ? 2U : 1U) ||
        (strcmp(command->name, "config|set") == 0 && is_harmless_setting(call, argument)) ||
        (strcmp(command->name, "migrate") == 0 && is_harmless_migrate_argument(call, argument)) ||
        (strcmp(command->name, "hello") == 0 && is_harmless_hello_argument(call, argument));
    return is_harmless ? call->argv[argument] : BYTES("(redacted)");
}

struct bytes redact_peer_error(struct bytes line)
{
    struct bytes lead_in = BYTES(", with args beginning with");
    const char *found = memmem(line.data, line.length, lead_in.data, lead_in.length);
    return found ? (struct bytes){line.data, (size_t)(found - line.data)} : line;
}
