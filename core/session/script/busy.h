/* Scripts that have outlasted a slice, as all cores see them: the BUSY gate, SCRIPT KILL, FUNCTION
 * KILL and FUNCTION STATS. A script that ends within its first slice is never listed, and touches
 * nothing that cores share. */
#pragma once

#include "core/session/script/invocation.h"

/* For the script's own core. */
/* Before each pause: lists the script, and makes the server busy once it is time. */
void busy_note_pause(struct invocation *invocation);
bool busy_was_killed(const struct invocation *invocation);
/* Before its first write. False if it has been killed. */
MUST_CHECK bool busy_begin_writing(struct invocation *invocation);
void busy_note_end(struct invocation *invocation);

/* These reply. */
void busy_kill(struct call *call, bool functions);
void busy_describe_function(struct reply *reply);
