/* Lists the scripts that have outlasted a time slice, so that all cores can see them for the BUSY
 * gate, SCRIPT KILL, FUNCTION KILL and FUNCTION STATS. A script that ends within its first slice is
 * never listed, and touches no state that is shared between cores. */
#pragma once

#include "core/session/script/invocation.h"

/* The next four functions run on the script's own core. */
/* Call this before each pause. It lists the script, and turns on the BUSY gate once the script has
 * run for busy-reply-threshold. */
void busy_note_pause(struct invocation *invocation);
bool busy_was_killed(const struct invocation *invocation);
/* Call this before the script's first write. Returns false if the script has been killed. */
MUST_CHECK bool busy_begin_writing(struct invocation *invocation);
void busy_note_end(struct invocation *invocation);

/* These two functions write the reply of SCRIPT KILL or FUNCTION KILL, and part of the reply of
 * FUNCTION STATS. */
void busy_kill(struct call *call, bool functions);
void busy_describe_function(struct reply *reply);
