/* What MONITOR, SLOWLOG and the log may show of a command. */
#pragma once

#include "core/engine/command/call.h"

/* The argument, or "(redacted)" if it may be a password. Where a request is malformed, whatever is
 * not known to be harmless is hidden. */
struct bytes redact_argument(const struct call *call, size_t argument);

/* Another server's error, without the arguments that it quotes of a command that it does not know:
 * that may be our AUTH. */
struct bytes redact_peer_error(struct bytes line);
