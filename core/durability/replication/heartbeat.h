/* A primary's periodic work, on core 0: it pings its replicas, measures their lag, and drops
 * the backlog after repl-backlog-ttl without replicas. */
#pragma once

/* Starts the periodic work for a new replica or a new role. Any thread may call this. */
void heartbeat_wake(void);
