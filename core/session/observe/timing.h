/* Passes the dispatcher's command timings to the command logs, the latency monitor and the
 * histograms.
 *
 * Reading the clock costs as much as a GET, so by default fast commands are only sampled. They are
 * all timed if a command log's threshold is low enough for a fast command to reach it. */
#pragma once

#include "core/engine/command/call.h"

enum command_log_id {
    COMMAND_LOG_SLOW,
    COMMAND_LOG_LARGE_REQUEST,
    COMMAND_LOG_LARGE_REPLY,
    COMMAND_LOG_COUNT
};

/* `amount` is microseconds for the slow log, and bytes for the others. */
void command_log_add(enum command_log_id id, const struct call *call, uint64_t amount);
void latency_add_spike(const struct command *command, uint64_t elapsed_ms);
void latency_add_sample(const struct command *command, uint64_t elapsed_ns, unsigned weight);
