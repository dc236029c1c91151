/* Who may use the server. */
#pragma once

#include "core/client/client.h"
#include "core/command/call.h"

/* Whether a new client starts out unauthenticated. */
bool auth_is_required(void);

static inline bool auth_is_owed(const struct client *client)
{
    return !(client->flags & CLIENT_AUTHENTICATED) && auth_is_required();
}

/* The error, in RESP, with which protected mode turns that connection away; NULL if it does not. */
const char *auth_refusal_of(const struct stream *stream);

/* For settings that allow something to nobody, to all, or to connections over loopback. */
extern const char *const access_names[];
bool auth_has_access(const struct client *client, int64_t choice);

/* False if it has replied with an error. */
MUST_CHECK bool auth_log_in(struct call *call, struct bytes user, struct bytes password);
/* Back to how a new connection is. */
void auth_log_out(struct client *client);
