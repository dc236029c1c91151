#include "core/connection/auth.h"

#include "core/acl/access.h"
#include "core/settings/setting.h"

enum { LOOPBACK_NETWORK = 127 };

static int64_t is_protected;

static const struct setting settings[] = {
    {"protected-mode", SETTING_BOOLEAN, .number = &is_protected, .initial = "yes",
     .help = "While the default user has no password, serve only connections over loopback."},
};
REGISTER_SETTINGS(settings)

static bool is_local(struct endpoint local, struct endpoint peer)
{
    return local.address >> 24 == LOOPBACK_NETWORK && peer.address >> 24 == LOOPBACK_NETWORK;
}

enum access { ACCESS_NONE, ACCESS_ALL, ACCESS_LOCAL };
const char *const access_names[] = {"no", "yes", "local", NULL};

bool auth_has_access(const struct client *client, int64_t choice)
{
    return choice == ACCESS_ALL || client->flags & CLIENT_OPERATOR ||
           (choice == ACCESS_LOCAL && is_local(client->local, client->peer));
}

const char *auth_refusal_of(const struct stream *stream)
{
    if (!LOAD_RELAXED(is_protected) || auth_is_required() || is_local(stream->local, stream->peer))
        return NULL;
    return "-DENIED Redis is running in protected mode: this Mayfly server has no password, so it "
           "serves only connections over loopback. Set 'requirepass', or, on a network that you "
           "trust, 'protected-mode no', in the configuration file, on the command line or with "
           "CONFIG SET over loopback.\r\n";
}

void auth_log_out(struct client *client)
{
    client_set_flags(client, CLIENT_AUTHENTICATED, !auth_is_required());
}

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
    {"auth", run_auth, -2, CMD_ABOUT_CONNECTION | CMD_SECRET_ARGUMENTS, ACL_CONNECTION, NO_KEYS,
     "[user] password", "Authenticates this connection."},
};
// clang-format on
REGISTER_COMMANDS(commands)
