/* Which user a client is, and the gate that holds it to that user's rights.
 *
 * The gate is on for a client that has logged in by name, and for all while the default user is
 * restricted; otherwise there is nothing to pay. Nested calls pass it too, and so does a blocked
 * request each time that it wakes. Replays and clients that the server makes up are exempt. */
#pragma once

#include "core/engine/command/call.h"

/* False if it has replied with an error; the client is then as it was. */
MUST_CHECK bool acl_log_in(struct call *call, struct bytes name, struct bytes password);

/* Whether the client's user may make that call, which is runnable. The first has no effect; the
 * second is the gate itself, and refuses and logs what it denies. */
bool acl_permits(const struct call *call);
MUST_CHECK bool acl_admit(struct call *call);

/* After a change of users: has every core close the subscribers that have lost a channel. Returns
 * a number above 0, by which to ask whether all have done so. */
uint64_t acl_review_subscribers(void);
bool acl_review_is_over(uint64_t number);
