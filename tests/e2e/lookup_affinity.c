/* Preloaded into a server, this records which CPUs a DNS lookup may run on. Each call of
 * getaddrinfo appends a line to the file that LOOKUP_AFFINITY_FILE names: the host name, and the
 * CPUs in the calling thread's affinity mask. It then calls the real function. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <netdb.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved
int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **found)
{
    cpu_set_t cpus;
    const char *path = getenv("LOOKUP_AFFINITY_FILE");
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (!file || sched_getaffinity(0, sizeof cpus, &cpus) != 0)
        abort();
    (void)fputs(name, file);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &cpus))
            (void)fprintf(file, " %zu", cpu);
    (void)fputc('\n', file);
    (void)fclose(file);
    __typeof__(getaddrinfo) *real;
    *(void **)&real = dlsym(RTLD_NEXT, "getaddrinfo");
    return real(name, service, hints, found);
}
