#include "core/base/log.h"

#include <stdarg.h>
#include <stdio.h>

enum { LINE_MAX_BYTES = 2048, ESCAPE_BYTES = 4 };

int64_t log_threshold = LOG_LEVEL_NOTICE;

static void to_standard_error(enum log_level level, const char *line)
{
    (void)level;
    (void)fprintf(stderr, "%s\n", line);
}

static void (*log_sink)(enum log_level, const char *) = to_standard_error;

void log_set_sink(void (*sink)(enum log_level level, const char *line))
{
    log_sink = sink;
}

void log_line(enum log_level level, const char *format, ...)
{
    if (level < LOAD_RELAXED(log_threshold))
        return;
    char raw[LINE_MAX_BYTES], line[LINE_MAX_BYTES * ESCAPE_BYTES], *end = line;
    va_list values;
    va_start(values, format);
    (void)vsnprintf(raw, sizeof raw, format, values);
    va_end(values);
    for (const char *at = raw; *at; at++) {
        if (*at >= ' ' && *at <= '~')
            *end++ = *at;
        else
            end += snprintf(end, ESCAPE_BYTES + 1, "\\x%02x", (unsigned char)*at);
    }
    *end = '\0';
    log_sink(level, line);
}
