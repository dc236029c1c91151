/* Reads and writes sysfs and procfs files. Each function takes its path as a printf format. */
#pragma once

#include <glob.h>
#include <limits.h>

#include "core/base/base.h"

/* A string that is returned by value, so that callers need no buffers. */
struct sysfs_text {
    char text[PATH_MAX];
};

/* Returns the file's first line, or "" if the file cannot be read. */
PRINTF_LIKE(1, 2) struct sysfs_text sysfs_read(const char *format, ...);
/* Returns the last component of a symbolic link's target, or "" if there is no such link. */
PRINTF_LIKE(1, 2) struct sysfs_text sysfs_link(const char *format, ...);
PRINTF_LIKE(2, 3) int64_t sysfs_number(int64_t otherwise, const char *format, ...);
PRINTF_LIKE(1, 2) bool sysfs_exists(const char *format, ...);
/* Returns the matching paths in sorted order. The caller must call globfree. */
PRINTF_LIKE(1, 2) glob_t sysfs_find(const char *format, ...);
/* Writes one line to the file. On failure it returns false and sets errno. */
PRINTF_LIKE(2, 3) bool sysfs_write(const char *line, const char *format, ...);
