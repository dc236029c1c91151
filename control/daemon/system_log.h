/* `syslog-enabled`: sends a copy of the log to syslog. */
#pragma once

#include "core/base/log.h"

/* Does nothing unless `syslog-enabled` is set. */
void system_log_write(enum log_level level, const char *line);
