/* ACL LOG, and the counts of what has been denied. */
#pragma once

#include "core/engine/command/call.h"
#include "core/session/acl/verdict.h"

/* `object` is the command, key or channel. */
void acl_note_denial(const struct call *call, enum acl_denial denial, struct bytes user,
                     struct bytes object);
