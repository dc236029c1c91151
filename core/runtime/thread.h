/* Helper threads: every thread of ours but the main one and the polling cores. They do what would
 * block a core, such as disk I/O, DNS lookups and TLS handshakes. */
#pragma once

#include <pthread.h>

#include "core/base/buffer.h"

/* Whether the caller is the thread that entered main. */
bool on_main_thread(void);

/* Helper threads will run on the CPUs that the calling thread may use now. The main thread calls
 * this once it has left the CPUs of the polling cores. */
void threads_use_callers_cpus(void);
/* Whether helper threads may run on the CPU that the caller is running on. */
bool threads_share_this_cpu(void);

/* Starts a named helper thread, from any thread. It never inherits a polling core's CPU. `error`
 * may be NULL. The name has at most 15 characters. */
MUST_CHECK bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *argument),
                             void *argument, struct buffer *error);
