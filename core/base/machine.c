#include "core/base/machine.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int64_t machine_memory_bytes(void)
{
    return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
}

/* Returns the number at position `index` in the file's first line, or 0. */
static int64_t read_number(const char *path, int index)
{
    char line[128] = "", *at = line;
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    int64_t number = 0;
    if (fgets(line, sizeof line, file))
        for (; index >= 0; index--)
            number = strtoll(at, &at, 10);
    (void)fclose(file);
    return number;
}

/* Lowers `bytes` to the memory limit of the control group and of each of its ancestors. */
static int64_t tighten(int64_t bytes, const char *mount, char *group, const char *name)
{
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        char path[2 * PATH_MAX];
        (void)snprintf(path, sizeof path, "%s%s/%s", mount, group, name);
        int64_t limit = read_number(path, 0);
        bytes = limit > 0 ? MIN(bytes, limit) : bytes;
    }
    return bytes;
}

int64_t machine_memory_allowed_bytes(void)
{
    int64_t bytes = machine_memory_bytes();
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups)
        return bytes;
    for (char line[PATH_MAX], *found; fgets(line, sizeof line, groups);) {
        line[strcspn(line, "\n")] = '\0';
        if (strncmp(line, "0::", strlen("0::")) == 0)
            bytes = tighten(bytes, "/sys/fs/cgroup", line + strlen("0::"), "memory.max");
        else if ((found = strstr(line, ":memory:")))
            bytes = tighten(bytes, "/sys/fs/cgroup/memory", found + strlen(":memory:"),
                            "memory.limit_in_bytes");
    }
    (void)fclose(groups);
    return bytes;
}

int64_t machine_resident_bytes(void)
{
    return read_number("/proc/self/statm", 1) * sysconf(_SC_PAGESIZE);
}
