/* Hands the dispatcher's timings to the slow log, the latency monitor and the histograms.
 *
 * Reading the clock costs as much as a GET does, so by default only one quick command in many is
 * timed. A threshold low enough for a quick command to reach has them all timed. */
#pragma once

#include "core/engine/command/call.h"

void slowlog_add(const struct call *call, uint64_t elapsed_us);
void latency_add_spike(const struct command *command, uint64_t elapsed_ms);
void latency_add_sample(const struct command *command, uint64_t elapsed_ns, unsigned weight);
