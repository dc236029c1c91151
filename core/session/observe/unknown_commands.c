/* Counts the requests for commands that Mayfly lacks, and logs each name once, so that an operator
 * can tell what an application needs. A password that is sent by mistake arrives as an unknown
 * command too, so a name is logged only if it looks like a command and is not a known secret. */
#include <ctype.h>
#include <pthread.h>
#include <stdio.h>

#include "core/base/log.h"
#include "core/engine/client/auth.h"
#include "core/engine/command/gate.h"
#include "core/runtime/module.h"
#include "core/runtime/settings/setting.h"
#include "core/runtime/stats/metric.h"
#include "core/session/acl/users.h"

enum { NAMES_MAX = 128, WORD_BYTES_MAX = 32, NAME_BYTES = 2 * WORD_BYTES_MAX + 2 };

METRIC(unknown_commands, "stats", METRIC_COUNTER,
       "Requests from authenticated clients for a command or subcommand that does not exist.")

/* Names are only ever added, under the lock. The empty name stands for all that are not shown. */
static char names[NAMES_MAX][NAME_BYTES];
static unsigned name_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* A stray password usually stands alone, so a word without arguments must also have no digits and
 * only one letter case. */
static bool looks_like_command(struct bytes word, bool has_arguments)
{
    bool has_lower = false, has_upper = false, has_digit = false;
    if (word.length == 0 || word.length > WORD_BYTES_MAX)
        return false;
    for (size_t i = 0; i < word.length; i++) {
        unsigned char letter = (unsigned char)word.data[i];
        if (!isalnum(letter) && letter != '.' && letter != '_' && letter != '-')
            return false;
        has_lower |= islower(letter) != 0;
        has_upper |= isupper(letter) != 0;
        has_digit |= isdigit(letter) != 0;
    }
    return has_arguments || (!has_digit && !(has_lower && has_upper));
}

static bool is_in_secret_setting(struct bytes word)
{
    const struct setting *setting;
    bool is_found = false;
    for (size_t i = 0; !is_found && (setting = setting_at(i)); i++) {
        if (!(setting->flags & SETTING_SECRET) || setting->type != SETTING_TEXT)
            continue;
        settings_lock();
        for (struct bytes rest = bytes_of(*setting->text); rest.length && !is_found;)
            is_found = bytes_equal(bytes_take_until(&rest, " "), word);
        settings_unlock();
    }
    return is_found;
}

static bool is_logged(const char *name)
{
    unsigned count = LOAD_ACQUIRE(name_count);
    for (unsigned i = 0; i < count; i++)
        if (strcmp(names[i], name) == 0)
            return true;
    return count == NAMES_MAX;
}

static void log_once(const char name[static NAME_BYTES])
{
    pthread_mutex_lock(&lock);
    bool is_new = !is_logged(name), is_last = name_count == NAMES_MAX - 1;
    if (is_new) {
        memcpy(names[name_count], name, NAME_BYTES);
        STORE_RELEASE(name_count, name_count + 1);
    }
    pthread_mutex_unlock(&lock);
    const char *ending = is_last ? "; further unknown commands are only counted" : "";
    if (is_new && name[0])
        log_line(LOG_LEVEL_NOTICE, "A client sent the unknown command '%s'%s", name, ending);
    else if (is_new)
        log_line(LOG_LEVEL_NOTICE,
                 "A client sent an unknown command, which is not shown in case it is a password%s",
                 ending);
}

static void on_refused(struct call *call, size_t mark)
{
    (void)mark;
    const struct command *container = call->command;
    if ((container && !(container->first_subcommand && call->argc > 1)) ||
        auth_is_pending(call->client))
        return;
    metric_add(&unknown_commands, 1);
    size_t at = container ? 1 : 0;
    struct bytes word = call->argv[at];
    char name[NAME_BYTES] = "";
    if (looks_like_command(word, call->argc > at + 1))
        (void)snprintf(name, sizeof name, "%s%s%.*s", container ? container->name : "",
                       container ? " " : "", (int)word.length, word.data);
    for (char *letter = name; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    if (is_logged(name))
        return;
    if (name[0] && (acl_users_have_password(word) || is_in_secret_setting(word)))
        memset(name, 0, sizeof name);
    log_once(name);
}
GATE(GATE_UNKNOWN_COMMANDS, .refused = on_refused)

static bool start(struct buffer *error)
{
    (void)error;
    name_count = 0;
    gate_switch_for_all(GATE_UNKNOWN_COMMANDS, true);
    return true;
}
MODULE(unknown_commands, .start = start)
