/* The device's own statistics, like those of ethtool -S. Only the main thread may read them. */
#pragma once

#include "dataplane/port/port.h"

struct queue_counters {
    uint64_t packets_in, bytes_in, packets_out, bytes_out;
};

/* Reads one queue's counters. Returns false if the driver does not report them; DPDK has room for
 * the first 16 queues only. */
MUST_CHECK bool port_read_queue(unsigned queue, struct queue_counters *counters);
/* Visits the extended statistics (xstats) under the driver's names. If each queue is a separate
 * DPDK port, the values are summed. */
void port_visit_counters(void (*visit)(void *context, const char *name, uint64_t value),
                         void *context);
