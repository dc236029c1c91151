/* The ACL commands, except LOG (denials.c) and LOAD and SAVE (file.c). */
#include "core/session/acl/commands.h"

#include "core/engine/client/client.h"
#include "core/runtime/core.h"
#include "core/runtime/host.h"
#include "core/runtime/task.h"
#include "core/session/acl/access.h"
#include "core/session/acl/users.h"
#include "core/session/acl/verdict.h"

enum { PASSWORD_BITS_DEFAULT = 256, PASSWORD_BITS_MAX = 4096, SHOWN_BYTES_MAX = 128 };

void acl_reply_after_review(struct call *call, uint64_t review)
{
    if (call->parent || call->client->flags & CLIENT_CLOSING || acl_review_is_over(review))
        reply_ok(call->reply);
    else
        call_wait(call, this_core.now_ns + TASK_RETRY_NS);
}

static void release_nothing(void *review)
{
    (void)review;
}

/* While the call waits, its kept state is the number of the subscriber review, cast to a
 * pointer. */
static void run_setuser(struct call *call)
{
    uint64_t review = (uintptr_t)call_kept(call);
    struct buffer error = {0};
    bool narrows_channels = false;
    if (!review &&
        !acl_users_set(call->argv[2], call->argc - 3, call->argv + 3, &narrows_channels, &error)) {
        if (error.failed)
            call_out_of_memory(call);
        else
            call_error(call, "ERR %s", buffer_string(&error));
        buffer_free(&error);
        return;
    }
    if (narrows_channels)
        review = acl_review_subscribers();
    if (narrows_channels && !call->parent)
        // NOLINTNEXTLINE: the pointer is never dereferenced
        call_keep_for_reply(call, (void *)(uintptr_t)review, release_nothing);
    acl_reply_after_review(call, review);
}

static void run_deluser(struct call *call)
{
    for (size_t i = 2; i < call->argc; i++) {
        if (bytes_equal(call->argv[i], ACL_DEFAULT_NAME)) {
            call_error(call, "ERR The 'default' user cannot be removed");
            return;
        }
    }
    reply_integer(call->reply,
                  (int64_t)acl_users_delete(call->argc - 2, call->argv + 2, call->client));
}

/* Only a selector that limits its databases has that field, because Redis's reply lacks it. */
static size_t selector_field_count(const struct acl_selector *selector)
{
    return selector->limits_databases ? 4 : 3;
}

static void reply_selector(struct reply *reply, const struct acl_selector *selector)
{
    static const struct {
        const char *name;
        void (*describe)(struct buffer *out, const struct acl_selector *selector);
    } fields[] = {{.name = "commands", .describe = acl_selector_describe_commands},
                  {.name = "keys", .describe = acl_selector_describe_keys},
                  {.name = "channels", .describe = acl_selector_describe_channels},
                  {.name = "databases", .describe = acl_selector_describe_databases}};
    for (size_t i = 0; i < selector_field_count(selector); i++) {
        struct buffer rules = {0};
        fields[i].describe(&rules, selector);
        reply_string(reply, fields[i].name);
        reply_bulk(reply,
                   rules.length ? (struct bytes){rules.data + 1, rules.length - 1} : BYTES(""));
        reply->text.failed |= rules.failed;
        buffer_free(&rules);
    }
}

static void reply_user(struct reply *reply, const struct acl_user *user)
{
    const char *flags[4];
    acl_user_flags(user, flags);
    reply_map(reply, 3 + selector_field_count(&user->selectors[0]));
    reply_string(reply, "flags");
    size_t mark = reply_mark(reply), count = 0;
    while (flags[count])
        reply_string(reply, flags[count++]);
    reply_aggregate_at(reply, mark, AS_SET, count);
    reply_string(reply, "passwords");
    reply_array(reply, user->hashes.count);
    ACL_EACH (hash, &user->hashes)
        reply_bulk(reply, acl_entry_text(hash));
    reply_selector(reply, &user->selectors[0]);
    reply_string(reply, "selectors");
    reply_array(reply, user->selector_count - 1);
    for (size_t i = 1; i < user->selector_count; i++) {
        reply_map(reply, selector_field_count(&user->selectors[i]));
        reply_selector(reply, &user->selectors[i]);
    }
}

static void run_getuser(struct call *call)
{
    struct acl_user *user = acl_users_find(call->argv[2]);
    if (user)
        reply_user(call->reply, user);
    else
        reply_null(call->reply);
    acl_user_release(user);
}

static void reply_users(struct call *call, bool with_rules)
{
    struct acl_user_set set;
    if (!acl_users_copy(&set)) {
        call_out_of_memory(call);
        return;
    }
    reply_array(call->reply, set.count);
    for (size_t i = 0; i < set.count; i++) {
        struct buffer line = {0};
        buffer_append(&line, bytes_of(with_rules ? "user " : set.users[i]->name));
        if (with_rules)
            acl_user_describe(&line, set.users[i]);
        reply_buffer(call->reply, &line);
    }
    acl_user_set_free(&set);
}

static void run_list(struct call *call)
{
    reply_users(call, true);
}

static void run_users(struct call *call)
{
    reply_users(call, false);
}

static void run_whoami(struct call *call)
{
    const char *name = call->client->texts[TEXT_USER];
    reply_bulk(call->reply, name ? bytes_of(name) : ACL_DEFAULT_NAME);
}

static void run_cat(struct call *call)
{
    int category = call->argc == 3 ? acl_category_named(call->argv[2]) : 0;
    if (call->argc > 3) {
        call_subcommand_error(call);
        return;
    }
    if (category < 0) {
        call_error(call, "ERR Unknown category '%.*s'",
                   BYTES_SHOWN(call->argv[2], SHOWN_BYTES_MAX));
        return;
    }
    size_t mark = reply_mark(call->reply), count = 0;
    const struct command *command;
    while (call->argc == 2 && command_category_names[count])
        reply_string(call->reply, command_category_names[count++]);
    for (size_t id = 0; call->argc == 3 && (command = command_at(id)); id++) {
        if (command->categories >> category & 1) {
            reply_string(call->reply, command->name);
            count++;
        }
    }
    reply_aggregate_at(call->reply, mark, AS_ARRAY, count);
}

static void run_genpass(struct call *call)
{
    int64_t bits = PASSWORD_BITS_DEFAULT;
    if (call->argc > 3 ? !call_subcommand_error(call)
                       : call->argc == 3 && !call_integer(call, 2, &bits))
        return;
    if (bits < 1 || bits > PASSWORD_BITS_MAX) {
        call_error(call,
                   "ERR ACL GENPASS argument must be the number of bits for the output password, "
                   "a positive number up to %d",
                   PASSWORD_BITS_MAX);
        return;
    }
    char digits[PASSWORD_BITS_MAX / 4];
    size_t length = (size_t)(bits + 3) / 4;
    host.entropy(digits, length);
    for (size_t i = 0; i < length; i++)
        digits[i] = "0123456789abcdef"[digits[i] & 15];
    reply_bulk(call->reply, (struct bytes){digits, length});
}

static void reply_verdict(struct reply *reply, const struct acl_user *user, unsigned db,
                          const struct command *command, size_t argc, const struct bytes *argv)
{
    struct acl_verdict verdict = acl_check_request(user, db, command, argc, argv);
    if (verdict.denial == DENIED_NOTHING) {
        reply_ok(reply);
        return;
    }
    bool is_command = verdict.denial == DENIED_COMMAND;
    struct buffer text = {0};
    buffer_printf(&text, "User %s has no permissions to %s the '", user->name,
                  is_command ? "run" : "access");
    buffer_append(&text, verdict.argument ? argv[verdict.argument] : bytes_of(command->name));
    buffer_printf(&text, "' %s",
                  is_command                          ? "command"
                  : verdict.denial == DENIED_DATABASE ? "database"
                  : verdict.denial == DENIED_KEY      ? "key"
                                                      : "channel");
    reply_buffer(reply, &text);
}

static void run_dryrun(struct call *call)
{
    size_t argc = call->argc - 3;
    const struct bytes *argv = call->argv + 3;
    const struct command *command = command_find(argc, argv);
    struct acl_user *user = acl_users_find(call->argv[2]);
    if (!user)
        call_error(call, "ERR User '%.*s' not found", BYTES_SHOWN(call->argv[2], KIB));
    else if (!command || (command->first_subcommand && argc > 1))
        call_error(call, "ERR Command '%.*s' not found", BYTES_SHOWN(argv[0], KIB));
    else if (!command_is_runnable(command, argc))
        call_error(call, "ERR wrong number of arguments for '%s' command", command->name);
    else
        reply_verdict(call->reply, user, call->db, command, argc, argv);
    acl_user_release(user);
}

enum { SECRET = ACL_ADMIN_FLAGS | CMD_SECRET_ARGUMENTS };

// clang-format off
static const struct command commands[] = {
    {.name = "acl|setuser", .run = run_setuser, .arity = -3, .flags = SECRET,
     .tips = TIP_REQUEST_ALL_NODES | TIP_RESPONSE_ALL_SUCCEEDED,
     .syntax = "user [rule ...]",
     .summary = "Creates or modifies a user, applying all of the rules or none."},
    {.name = "acl|getuser", .run = run_getuser, .arity = 3, .flags = SECRET,
     .syntax = "user", .summary = "Returns a user's flags, password hashes and permissions."},
    {.name = "acl|deluser", .run = run_deluser, .arity = -3, .flags = SECRET,
     .tips = TIP_REQUEST_ALL_NODES | TIP_RESPONSE_ALL_SUCCEEDED,
     .syntax = "user [user ...]", .summary = "Removes users, and closes their connections."},
    {.name = "acl|list", .run = run_list, .arity = 2, .flags = ACL_ADMIN_FLAGS,
     .syntax = "", .summary = "Lists every user and its rules, in ACL file format."},
    {.name = "acl|users", .run = run_users, .arity = 2, .flags = ACL_ADMIN_FLAGS,
     .syntax = "", .summary = "Lists the user names."},
    {.name = "acl|whoami", .run = run_whoami, .arity = 2, .flags = ACL_COMMAND_FLAGS,
     .syntax = "", .summary = "Returns the name of this connection's user."},
    {.name = "acl|cat", .run = run_cat, .arity = -2, .flags = ACL_COMMAND_FLAGS,
     .syntax = "[category]",
     .summary = "Lists the ACL categories, or the commands in one category."},
    {.name = "acl|genpass", .run = run_genpass, .arity = -2, .flags = ACL_COMMAND_FLAGS,
     .syntax = "[bits]", .summary = "Generates a random password, of 256 bits by default."},
    {.name = "acl|dryrun", .run = run_dryrun, .arity = -4, .flags = SECRET,
     .syntax = "user command [argument ...]",
     .summary = "Checks whether a user may run a command."},
};
// clang-format on
REGISTER_COMMANDS(commands)
