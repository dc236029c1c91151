/* Which CPUs the process's threads run on. */
#pragma once

#include <pthread.h>

#include "core/base/base.h"

/* As pthread_create, on the CPU that the `cores` setting gives that core. EINVAL says that the
 * process may not use that CPU. */
MUST_CHECK int cpus_start_core(unsigned core, pthread_t *thread, void *(*run)(void *argument),
                               void *argument);
/* Asks the system to run the calling thread soon after it wakes. Its share of time stays. */
void cpus_ask_for_promptness(void);
/* Whether another core has the same CPU. */
bool cpus_core_shares(unsigned core);

/* Before the cores start: moves every thread off their CPUs, if the process has others. Threads
 * that the main thread starts later inherit that. */
void cpus_clear_for_cores(void);
