/* Keeps writers from outrunning the core that feeds a replica. All cores fill the journal, but one
 * core sends it, a bounded amount in each loop iteration.
 *
 * While a replica's lag grows although its connection accepts all that it is given, writes yield to
 * the feed. They never wait for a slow link or a slow replica, nor for old lag to be made up. Only
 * the replica's core calls these functions. */
#pragma once

#include "core/base/base.h"

/* The state for one replica. It starts zeroed. */
struct pacing {
    uint64_t allowed_lag; /* in bytes; 0 until the first step */
    unsigned idle_steps;  /* consecutive steps in which nothing could be sent */
    bool holds_writers;
};

/* Call this after each attempt to send. Returns true while writes yield, and it must then be called
 * again in the next loop iteration. */
bool pacing_step(struct pacing *pacing, uint64_t lag, bool has_sent);
void pacing_end(struct pacing *pacing);
