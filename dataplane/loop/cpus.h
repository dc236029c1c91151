/* CPU affinity and scheduling of the process's threads. */
#pragma once

#include <pthread.h>

#include "core/base/base.h"

/* Starts a thread as pthread_create does, pinned to the CPU that the `cores` setting gives that
 * core. Returns EINVAL if the process may not use that CPU. */
MUST_CHECK int cpus_start_core(unsigned core, pthread_t *thread, void *(*run)(void *argument),
                               void *argument);
/* Asks the scheduler to run the calling thread soon after it wakes. Its CPU share does not
 * change. */
void cpus_request_low_latency(void);
/* Returns whether another core is pinned to the same CPU as this one. */
bool cpus_core_shares(unsigned core);

/* Before the cores start: moves every thread off their CPUs, if the process has others. Threads
 * that the main thread starts later inherit that. */
void cpus_isolate_cores(void);
