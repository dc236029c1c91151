/* Who may connect, and who must log in first. What users may then do is in core/acl. */
#pragma once

#include "core/acl/users.h"
#include "core/client/client.h"
#include "core/command/call.h"

/* Whether a new client starts out unauthenticated. */
static inline bool auth_is_required(void)
{
    return LOAD_RELAXED(acl_default.needs_login);
}

static inline bool auth_is_owed(const struct client *client)
{
    return !(client->flags & CLIENT_AUTHENTICATED) && auth_is_required();
}

/* The error, in RESP, with which protected mode turns that connection away; NULL if it does not. */
const char *auth_refusal_of(const struct stream *stream);

/* For settings that allow something to nobody, to all, or to connections over loopback. */
extern const char *const access_names[];
bool auth_has_access(const struct client *client, int64_t choice);

/* Back to how a new connection is, once its parts have been reset. */
void auth_log_out(struct client *client);
