#include "core/connection/auth.h"

#include "core/settings/setting.h"

enum { LOOPBACK_NETWORK = 127 };

static char *required_password;
static bool has_password;
static int64_t is_protected;

static void password_changed(void)
{
    STORE_RELAXED(has_password, required_password[0] != '\0');
}

static const struct setting settings[] = {
    {"requirepass", SETTING_TEXT, SETTING_SECRET, .text = &required_password, .initial = "",
     .changed = password_changed, .help = "The password that AUTH must give; empty for none."},
    {"protected-mode", SETTING_BOOLEAN, .number = &is_protected, .initial = "yes",
     .help = "While there is no password, serve only connections over loopback."},
};
REGISTER_SETTINGS(settings)

bool auth_is_required(void)
{
    return LOAD_RELAXED(has_password);
}

static bool is_local(struct endpoint local, struct endpoint peer)
{
    return local.address >> 24 == LOOPBACK_NETWORK && peer.address >> 24 == LOOPBACK_NETWORK;
}

enum access { ACCESS_NONE, ACCESS_ALL, ACCESS_LOCAL };
const char *const access_names[] = {"no", "yes", "local", NULL};

bool auth_has_access(const struct client *client, int64_t choice)
{
    return choice == ACCESS_ALL ||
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

/* Its time depends only on the length of what was given. */
static bool is_the_password(struct bytes given)
{
    settings_lock();
    struct bytes password = bytes_of(required_password);
    size_t difference = given.length ^ password.length;
    for (size_t i = 0; i < given.length; i++)
        difference |= (uint8_t)(given.data[i] ^ password.data[i % (password.length + 1)]);
    settings_unlock();
    return password.length == 0 || difference == 0;
}

bool auth_log_in(struct call *call, struct bytes user, struct bytes password)
{
    if (!is_the_password(password) || !bytes_equal(user, BYTES("default")))
        return call_error(call, "WRONGPASS invalid username-password pair or user is disabled.");
    client_set_flags(call->client, CLIENT_AUTHENTICATED, true);
    return true;
}

void auth_log_out(struct client *client)
{
    client_set_flags(client, CLIENT_AUTHENTICATED, !auth_is_required());
}

static void run_auth(struct call *call)
{
    if (call->argc > 3)
        call_syntax_error(call);
    else if (call->argc == 2 && !auth_is_required())
        call_error(call, "ERR AUTH <password> called without any password configured for the "
                         "default user. Are you sure your configuration is correct?");
    else if (auth_log_in(call, call->argc == 3 ? call->argv[1] : BYTES("default"),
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
