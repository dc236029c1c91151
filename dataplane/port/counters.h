/* What the device itself has counted, in place of ethtool -S. For the main thread. */
#pragma once

#include "dataplane/port/port.h"

struct queue_counters {
    uint64_t packets_in, bytes_in, packets_out, bytes_out;
};

/* False if the driver does not tell: DPDK has room for the first sixteen queues only. */
MUST_CHECK bool port_read_queue(unsigned queue, struct queue_counters *counters);
/* Under the driver's names. Where each queue is a DPDK port of its own, they are added up. */
void port_visit_counters(void (*visit)(void *context, const char *name, uint64_t value),
                         void *context);
