/* A connection's deadlines (RFC 9293 3.10.8), all served by its one lazy timer. */
#pragma once

#include "dataplane/tcp/connection.h"

/* Files the timer for the earliest deadline. Even with none it comes up every few minutes. */
void timeouts_arm(struct connection *connection);
/* The timer has come up: does whatever is due, which may be nothing. */
void timeouts_run(struct connection *connection);
