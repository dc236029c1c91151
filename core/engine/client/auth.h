/* Who may connect, and who must log in first. What users may then do is in core/session/acl. */
#pragma once

#include "core/engine/client/client.h"

/* The ACL module sets this from the default user. Every request reads it, so it has a cache line
 * of its own. */
extern struct auth_policy {
    CACHE_ALIGNED bool needs_login;
} auth_policy;

/* Whether a new client starts out unauthenticated. */
static inline bool auth_is_required(void)
{
    return LOAD_RELAXED(auth_policy.needs_login);
}

static inline bool auth_is_pending(const struct client *client)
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
