/* Writes the daemon's log to `logfile` or to standard output, in Redis's format. The file is opened
 * for each line, so it can be rotated at any time. While it cannot be opened, the lines go to
 * standard error. */
#pragma once

#include "core/base/buffer.h"

MUST_CHECK bool log_file_start(struct buffer *error);
bool log_file_is_standard_output(void);

/* Writes a warning whatever `loglevel` is, and not to syslog. It takes no lock and allocates
 * nothing, so a signal handler may call it. */
void log_file_write_from_signal(const char *line);
