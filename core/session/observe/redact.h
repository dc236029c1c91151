/* Removes passwords from the commands that appear in MONITOR, SLOWLOG and the log. */
#pragma once

#include "core/engine/command/call.h"

/* Returns the argument, or "(redacted)" if it may be a password. In a malformed request, every
 * argument that is not known to be harmless is redacted. */
struct bytes redact_argument(const struct call *call, size_t argument);

/* Returns another server's error without the arguments that an unknown-command error quotes,
 * because the command may have been this server's AUTH. */
struct bytes redact_peer_error(struct bytes line);
