/* The leases that a connection holds. It must never be made to wait for another, since a client
 * that shares one connection among its callers could then not send the value that it owes. */
#pragma once

#include "core/client/client.h"

struct debt;

/* NULL if memory has run out. */
MUST_CHECK struct debt *debt_take_on(struct client *client, uint64_t until_ns);
/* From any core, once. */
void debt_clear(struct debt *debt);

bool client_is_in_debt(struct client *client);
