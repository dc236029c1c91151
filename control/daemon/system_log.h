/* `syslog-enabled`: a copy of the log for the system's logger. */
#pragma once

#include "core/base/log.h"

/* Does nothing without that setting. */
void system_log_write(enum log_level level, const char *line);
