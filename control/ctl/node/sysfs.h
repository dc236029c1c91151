/* The kernel's small files. Each function takes its path as a printf format. */
#pragma once

#include <glob.h>
#include <limits.h>

#include "core/base/base.h"

/* Returned by value, so that callers need no buffers. */
struct sysfs_text {
    char text[PATH_MAX];
};

/* The first line; empty if the file cannot be read. */
PRINTF_LIKE(1, 2) struct sysfs_text sysfs_read(const char *format, ...);
/* The last part of a link's target; empty if there is no such link. */
PRINTF_LIKE(1, 2) struct sysfs_text sysfs_link(const char *format, ...);
PRINTF_LIKE(2, 3) int64_t sysfs_number(int64_t otherwise, const char *format, ...);
PRINTF_LIKE(1, 2) bool sysfs_exists(const char *format, ...);
/* The paths that match, in order. The caller calls globfree. */
PRINTF_LIKE(1, 2) glob_t sysfs_find(const char *format, ...);
/* On failure errno says why. */
PRINTF_LIKE(2, 3) bool sysfs_write(const char *line, const char *format, ...);
