/* The running server: the device, the kernel's listeners, the cache, and a polling thread for
 * each core. It gives the cache its `struct host`. The main thread calls all but loop_accept. */
#pragma once

#include "core/base/buffer.h"
#include "core/runtime/stream.h"

/* Returns once every core is serving. `shut_down` is the host's. It moves every other thread off
 * the cores' CPUs, if the process has others. On failure nothing is left running. */
MUST_CHECK bool loop_start(void (*shut_down)(void), struct buffer *error);
/* Every PORT_HOUSEKEEPING_INTERVAL_MS. */
void loop_housekeeping(void);
/* False if it finds that packet buffers have leaked. */
bool loop_stop(void);

/* On a core: gives a new connection to the service of its port. */
void loop_accept(struct stream *stream);
