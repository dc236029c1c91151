/* Passes the dispatcher's command timings to the slow log, the latency monitor and the histograms.
 *
 * Reading the clock costs as much as a GET, so by default fast commands are only sampled. They are
 * all timed if the slow log's threshold is low enough for a fast command to reach it. */
#pragma once

#include "core/engine/command/call.h"

void slowlog_add(const struct call *call, uint64_t elapsed_us);
void latency_add_spike(const struct command *command, uint64_t elapsed_ms);
void latency_add_sample(const struct command *command, uint64_t elapsed_ns, unsigned weight);
