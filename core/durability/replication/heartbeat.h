/* What a primary does by the clock: it pings its replicas, notices those that lag, and drops a
 * backlog that nobody has come back for. */
#pragma once

/* From any thread: there is a new replica, or a new role. */
void heartbeat_wake(void);
