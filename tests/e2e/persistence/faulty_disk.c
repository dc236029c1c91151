/* Preloaded into a server, this stands for a disk that hangs or fails. While a file of one of these
 * names is in the folder that DISK_FAULTS names:
 *
 *     stall-read, stall-write    reads and writes of the storage threads wait
 *     stall-snapshot             only their writes of snapshots wait
 *     stall-sync, fail-sync      their syncs wait, or fail */
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool has_fault(const char *name)
{
    char thread[16] = "", path[PATH_MAX];
    prctl(PR_GET_NAME, thread);
    if (!strcmp(name, "stall-snapshot") && strcmp(thread, "snapshot-file") != 0)
        return false;
    (void)snprintf(path, sizeof path, "%s/%s", getenv("DISK_FAULTS"), name);
    return (!strcmp(thread, "storage") || !strcmp(thread, "appender") ||
            !strcmp(thread, "snapshot-file") || !strcmp(thread, "aof-sync") ||
            !strcmp(thread, "spill-file")) &&
           access(path, F_OK) == 0;
}

static void stall(const char *name)
{
    while (has_fault(name))
        usleep(1000);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved
ssize_t pread(int descriptor, void *data, size_t length, off_t offset)
{
    stall("stall-read");
    return syscall(SYS_pread64, descriptor, data, length, offset);
}

ssize_t write(int descriptor, const void *data, size_t length)
{
    if (length != sizeof(long long) && descriptor > STDERR_FILENO) {
        stall("stall-write");
        stall("stall-snapshot");
    }
    return syscall(SYS_write, descriptor, data, length);
}

int fdatasync(int descriptor)
{
    stall("stall-sync");
    if (!has_fault("fail-sync"))
        return (int)syscall(SYS_fdatasync, descriptor);
    errno = EIO;
    return -1;
}

int fsync(int descriptor)
{
    return fdatasync(descriptor);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
