/* The ways in which the server stops. */
#pragma once

#include "core/base/base.h"

/* From any thread: begins an orderly stop, as SHUTDOWN does. It ends in host.shut_down. */
void shutdown_request(void);

/* From any thread: stops the server at once, with nothing saved and a failure as its exit status.
 */
void shutdown_for_failure(const char *cause);
/* For the program, after server_stop: that cause, or NULL. */
const char *shutdown_failure(void);

/* Has a shutdown without NOW wait, for up to shutdown-timeout and with writers held, until that
 * function says true. It runs on any thread. Call this at load. */
void shutdown_set_condition(bool (*is_ready)(void));
