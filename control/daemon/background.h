/* `daemonize`. The command that was typed waits for the start, so that its exit status and any
 * error reach whoever typed it. Under a service manager the daemon stays in the foreground. */
#pragma once

#include "core/base/buffer.h"

/* Before any thread starts. It returns only in the process that is to serve. */
MUST_CHECK bool background_begin(struct buffer *error);
/* Once the server is ready: lets go of the terminal, and ends that command. */
void background_report_ready(void);
