/* `daemonize`. The parent process waits until the server has started, so that the user sees any
 * error and the right exit status. Under a service manager the daemon stays in the foreground. */
#pragma once

#include "core/base/buffer.h"

/* Forks if `daemonize` is set, and returns only in the process that will serve. Call it before any
 * thread starts. */
MUST_CHECK bool background_begin(struct buffer *error);
/* Detaches from the terminal and lets the parent exit. Call it once the server is ready. */
void background_report_ready(void);
