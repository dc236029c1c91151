/* An LD_PRELOAD library that measures the longest loop iteration of a server with one core and
 * kernel sockets, in that core's CPU time. Each iteration calls epoll_wait. The result is the
 * 64-bit number of nanoseconds in the file that LOOP_TIMER_FILE names, which a test may reset.
 *
 * Huge pages are turned off. In a virtual machine, the first touch of one can take milliseconds,
 * whatever code causes it. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

static volatile int64_t *longest_ns;

__attribute__((constructor)) static void set_up(void)
{
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    longest_ns = mmap(NULL, sizeof *longest_ns, PROT_READ | PROT_WRITE, MAP_SHARED,
                      open(getenv("LOOP_TIMER_FILE"), O_RDWR), 0);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc uses reserved names
int epoll_wait(int descriptor, struct epoll_event *events, int count, int timeout_ms)
{
    static _Thread_local char thread[16];
    static int64_t last_ns;
    if (!thread[0])
        prctl(PR_GET_NAME, thread);
    if (strcmp(thread, "core-0") == 0) {
        struct timespec now;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
        int64_t now_ns = now.tv_sec * 1000000000 + now.tv_nsec;
        if (last_ns && now_ns - last_ns > *longest_ns)
            *longest_ns = now_ns - last_ns;
        last_ns = now_ns;
    }
    return epoll_pwait(descriptor, events, count, timeout_ms, NULL);
}
