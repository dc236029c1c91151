/* Clocks, and the server's process as the kernel sees it. */
#include "tests/bench/load/load.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int64_t clock_ns(clockid_t clock)
{
    struct timespec now;
    if (clock_gettime(clock, &now))
        fail("cannot read a clock");
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

int64_t now_ns(void)
{
    return clock_ns(CLOCK_MONOTONIC);
}

void sleep_ns(int64_t span_ns)
{
    if (span_ns > 0)
        nanosleep(&(struct timespec){span_ns / SECOND_NS, span_ns % SECOND_NS}, NULL);
}

double server_cpu_ns(void)
{
    clockid_t clock;
    if (!options.pid || clock_getcpuclockid((pid_t)options.pid, &clock))
        return 0;
    return (double)clock_ns(clock);
}

double server_memory(void)
{
    char line[256];
    (void)snprintf(line, sizeof line, "/proc/%ld/status", options.pid);
    FILE *status = fopen(line, "r");
    if (!status)
        fail("this mode needs the server's --pid");
    double total_kib = 0;
    while (fgets(line, sizeof line, status))
        if (strstr(line, "VmRSS:") || strstr(line, "HugetlbPages:"))
            total_kib += strtod(strchr(line, ':') + 1, NULL);
    (void)fclose(status);
    return total_kib * KIB;
}
