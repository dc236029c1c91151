/* Watching a server before and during a storm. */
#pragma once

#include "tests/bench/load/load.h"

#include <stdio.h>

struct phase {
    const char *name;
    int64_t least_ns, most_ns; /* between these, it ends when the storm has drained */
    bool is_storm;
    FILE *timeline;      /* or NULL */
    int64_t deadline_ns; /* on CLOCK_REALTIME: the timeline's zero */
};

/* Both print the phase's figures, and return operations a second. */

/* Open loop: 10,000 GETs of live keys a second, each sent when due whether or not the last was
 * answered, so that a stall is charged to every request that it delayed. */
double probe_latency(const struct phase *phase);
/* Closed loop, as fast as the server answers. */
double probe_throughput(const struct phase *phase);
