/* The log. Any thread may write to it; where the lines go is the program's choice. */
#pragma once

#include "core/base/base.h"

enum log_level {
    LOG_LEVEL_DEBUG,
    LOG_LEVEL_VERBOSE,
    LOG_LEVEL_NOTICE,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_NOTHING
};

/* Lines below this level are dropped. It is the `loglevel` setting. */
extern int64_t log_threshold;

/* Logs one line, given without its newline. Bytes that are not printable ASCII are escaped, so that
 * a client's text cannot forge a line or control a terminal. */
PRINTF_LIKE(2, 3) void log_line(enum log_level level, const char *format, ...);

/* Call this before other threads start. Until it is called, lines go to standard error. */
void log_set_sink(void (*sink)(enum log_level level, const char *line));
