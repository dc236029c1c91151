/* What other features need to know of scripts. */
#pragma once

#include "core/engine/command/call.h"

/* The command's flags, adjusted for a script that declares its own: it then writes, needs memory
 * and works while stale as it has said. A script with no shebang is judged by each of its calls. */
uint32_t script_call_flags(const struct call *call);

/* From any thread, for a shutdown that needs the shards; ask again while it waits for them. Kills
 * the long scripts that have not written. False if one that has written is past
 * busy-reply-threshold: the keyspace is half changed, and only stopping the cores ends it. */
bool scripts_stop_for_shutdown(void);
