#include "core/base/machine.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { OVERCOMMIT_NEVER = 2 };
enum statm_field { STATM_SIZE = 0, STATM_RESIDENT = 1, STATM_DATA = 5 };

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

static int64_t resource_limit_bytes(unsigned resource)
{
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};
    getrlimit(resource, &limit);
    return (int64_t)MIN(limit.rlim_cur, (rlim_t)INT64_MAX);
}

static int64_t commit_limit_bytes(void)
{
    bool is_strict = read_number("/proc/sys/vm/overcommit_memory", 0) == OVERCOMMIT_NEVER;
    FILE *file = is_strict ? fopen("/proc/meminfo", "re") : NULL;
    int64_t bytes = INT64_MAX;
    if (!file)
        return bytes;
    for (char line[128]; fgets(line, sizeof line, file);)
        if (strncmp(line, "CommitLimit:", strlen("CommitLimit:")) == 0)
            bytes = strtoll(line + strlen("CommitLimit:"), NULL, 10) * KIB;
    (void)fclose(file);
    return bytes;
}

int64_t machine_memory_allowed_bytes(void)
{
    int64_t addresses = resource_limit_bytes(RLIMIT_AS), data = resource_limit_bytes(RLIMIT_DATA);
    int64_t committed = commit_limit_bytes(), mappable = MIN(committed, MIN(addresses, data));
    int64_t bytes = MIN(machine_memory_bytes(), mappable / 2);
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

static int64_t process_bytes(enum statm_field field)
{
    return read_number("/proc/self/statm", (int)field) * sysconf(_SC_PAGESIZE);
}

int64_t machine_resident_bytes(void)
{
    return process_bytes(STATM_RESIDENT);
}

int64_t machine_address_space_left_bytes(void)
{
    return resource_limit_bytes(RLIMIT_AS) - process_bytes(STATM_SIZE);
}

int64_t machine_data_size_left_bytes(void)
{
    return resource_limit_bytes(RLIMIT_DATA) - process_bytes(STATM_DATA);
}
