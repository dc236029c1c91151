/* The AUTH command. */
#include "core/engine/command/call.h"
#include "core/session/acl/access.h"
#include "core/session/acl/users.h"

static bool default_user_takes_any_password(void)
{
    struct acl_user *user = acl_users_find(ACL_DEFAULT_NAME);
    bool takes_any = user->takes_any_password;
    acl_user_release(user);
    return takes_any;
}

static void run_auth(struct call *call)
{
    if (call->argc > 3)
        call_syntax_error(call);
    else if (call->argc == 2 && default_user_takes_any_password())
        call_error(call, "ERR AUTH <password> called without any password configured for the "
                         "default user. Are you sure your configuration is correct?");
    else if (acl_log_in(call, call->argc == 3 ? call->argv[1] : ACL_DEFAULT_NAME,
                        call->argv[call->argc - 1]))
        reply_ok(call->reply);
}

// clang-format off
static const struct command commands[] = {
    {.name = "auth", .run = run_auth, .arity = -2,
     .flags = CMD_ABOUT_CONNECTION | CMD_SECRET_ARGUMENTS, .categories = ACL_CONNECTION,
     .syntax = "[user] password", .summary = "Authenticates this connection."},
};
// clang-format on
REGISTER_COMMANDS(commands)
