#include "control/ctl/node/sysfs.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FORMAT_PATH(path, format)                                                                  \
    char path[PATH_MAX];                                                                           \
    va_list values;                                                                                \
    va_start(values, format);                                                                      \
    (void)vsnprintf(path, sizeof(path), format, values);                                           \
    va_end(values)

struct sysfs_text sysfs_read(const char *format, ...)
{
    FORMAT_PATH(path, format);
    struct sysfs_text line = {.text = ""};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor >= 0) {
        (void)!read(descriptor, line.text, sizeof line.text - 1);
        close(descriptor);
    }
    line.text[strcspn(line.text, "\n")] = '\0';
    return line;
}

struct sysfs_text sysfs_link(const char *format, ...)
{
    FORMAT_PATH(path, format);
    struct sysfs_text target = {.text = ""};
    (void)!readlink(path, target.text, sizeof target.text - 1);
    const char *name = basename(target.text);
    memmove(target.text, name, strlen(name) + 1);
    return target;
}

int64_t sysfs_number(int64_t otherwise, const char *format, ...)
{
    FORMAT_PATH(path, format);
    struct sysfs_text line = sysfs_read("%s", path);
    char *end;
    int64_t number = strtoll(line.text, &end, 0);
    return end == line.text ? otherwise : number;
}

bool sysfs_exists(const char *format, ...)
{
    FORMAT_PATH(path, format);
    return access(path, F_OK) == 0;
}

glob_t sysfs_find(const char *format, ...)
{
    FORMAT_PATH(pattern, format);
    glob_t found = {0};
    glob(pattern, GLOB_BRACE, NULL, &found);
    return found;
}

bool sysfs_write(const char *line, const char *format, ...)
{
    FORMAT_PATH(path, format);
    int descriptor = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    bool is_written = dprintf(descriptor, "%s\n", line) >= 0;
    close(descriptor);
    return is_written;
}
