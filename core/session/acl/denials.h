/* ACL LOG, and the counters of denied requests and failed logins. */
#pragma once

#include "core/engine/command/call.h"
#include "core/session/acl/verdict.h"

/* Counts a denial and adds it to the ACL log. `object` is the denied command, key or channel. */
void acl_log_denial(const struct call *call, enum acl_denial denial, struct bytes user,
                    struct bytes object);
