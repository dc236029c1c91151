#include "dataplane/socket/descriptors.h"

#include <dirent.h>
#include <limits.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "core/base/number.h"

int descriptors_raise_limit(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    getrlimit(RLIMIT_NOFILE, &limit);
    return (int)MIN(limit.rlim_cur, (rlim_t)INT_MAX);
}

static bool has_option(int descriptor, int option, int expected)
{
    int value;
    socklen_t size = sizeof value;
    return getsockopt(descriptor, SOL_SOCKET, option, &value, &size) == 0 && value == expected;
}

size_t descriptors_find(int family, int type, int *found, size_t found_max)
{
    DIR *directory = opendir("/proc/self/fd");
    if (!directory)
        return 0;
    size_t count = 0;
    for (const struct dirent *entry; count < found_max && (entry = readdir(directory));) {
        int64_t number;
        if (parse_integer(bytes_of(entry->d_name), &number) &&
            has_option((int)number, SO_DOMAIN, family) && has_option((int)number, SO_TYPE, type))
            found[count++] = (int)number;
    }
    closedir(directory);
    return count;
}
