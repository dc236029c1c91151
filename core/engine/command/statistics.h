/* Command statistics: INFO's commandstats, errorstats and latencystats. In these functions, `mark`
 * is where the call's reply starts. */
#pragma once

#include "core/engine/command/call.h"
#include "core/runtime/stats/histogram.h"

void statistics_count_call(const struct call *call, size_t mark);
void statistics_count_rejection(const struct call *call, size_t mark);
/* Records a time that represents `weight` calls. */
void statistics_count_time(const struct call *call, uint64_t elapsed_ns, unsigned weight);
/* Counts a call that has reached the slow log's threshold. */
void statistics_count_slow(const struct call *call, uint64_t elapsed_us);
/* Counts an error that is not the whole reply of a call, such as a protocol error. */
void statistics_count_error(const struct reply *reply, size_t mark);

enum command_stat {
    COMMAND_STAT_CALLS,
    COMMAND_STAT_TIME_NS,
    COMMAND_STAT_REJECTED,
    COMMAND_STAT_FAILED,
    COMMAND_STAT_COUNT
};

/* Any thread may call the functions below. */
uint64_t statistics_counter_of(const struct command *command, enum command_stat which);
/* Returns an error code (an error's first word) and sets its count. Returns NULL past the last. */
const char *statistics_error_at(unsigned index, uint64_t *count);
uint64_t statistics_calls_of(const struct command *command);
const struct histogram *statistics_command_times_ns(unsigned core);
