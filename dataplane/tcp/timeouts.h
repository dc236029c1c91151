/* A connection's deadlines (RFC 9293 3.10.8), all served by its one lazy timer. */
#pragma once

#include "dataplane/tcp/connection.h"

/* Schedules the timer for the connection's earliest deadline. Even without one, the timer fires
 * every few minutes. */
void timeouts_arm(struct connection *connection);
/* Handles the timer's expiry by doing whatever is due, which may be nothing. */
void timeouts_run(struct connection *connection);
