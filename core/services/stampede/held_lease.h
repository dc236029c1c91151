/* The leases that a connection holds. It must never be made to wait for another, since a client
 * that shares one connection among its callers could then not send the value that it owes. */
#pragma once

#include "core/engine/client/client.h"

struct held_lease;

/* NULL if memory has run out. */
MUST_CHECK struct held_lease *held_lease_add(struct client *client, uint64_t until_ns);
/* From any core, once. */
void held_lease_clear(struct held_lease *debt);

bool client_holds_lease(struct client *client);
