#include "core/session/observe/timing.h"

#include "core/engine/client/input.h"
#include "core/engine/command/dispatch.h"
#include "core/engine/command/gate.h"
#include "core/engine/command/statistics.h"
#include "core/runtime/settings/setting.h"

enum { FAST_COMMAND_US_MAX = 1000 };

static int64_t slow_us, spike_ms, keeps_histograms, large_request_bytes, large_reply_bytes;

static bool is_over(size_t bytes, int64_t threshold)
{
    return threshold >= 0 && bytes > (size_t)threshold;
}

static void on_replied(struct call *call, size_t bytes)
{
    if (is_over(bytes, LOAD_RELAXED(large_reply_bytes)))
        command_log_add(COMMAND_LOG_LARGE_REPLY, call, bytes);
}

static void check_sizes(struct call *call, size_t mark)
{
    if (is_over(call->request_bytes, LOAD_RELAXED(large_request_bytes)))
        command_log_add(COMMAND_LOG_LARGE_REQUEST, call, call->request_bytes);
    if (!is_over(SMALL_REPLY_BYTES_MAX, LOAD_RELAXED(large_reply_bytes)))
        return;
    size_t reply_bytes = reply_size_since(call->reply, mark);
    if (reply_bytes <= SMALL_REPLY_BYTES_MAX) /* the gate is told of larger ones anyway */
        on_replied(call, reply_bytes);
}

static void on_timed(struct call *call, size_t mark, uint64_t elapsed_ns, unsigned weight)
{
    int64_t slow = LOAD_RELAXED(slow_us), spike = LOAD_RELAXED(spike_ms);
    if (slow >= 0 && elapsed_ns / NS_PER_US >= (uint64_t)slow &&
        !(call->command->flags & CMD_SKIP_SLOWLOG)) {
        command_log_add(COMMAND_LOG_SLOW, call, elapsed_ns / NS_PER_US);
        statistics_count_slow(call, elapsed_ns / NS_PER_US);
    }
    if (!call->parent)
        check_sizes(call, mark);
    if (spike > 0 && elapsed_ns / NS_PER_MS >= (uint64_t)spike)
        latency_add_spike(call->command, elapsed_ns / NS_PER_MS);
    if (LOAD_RELAXED(keeps_histograms))
        latency_add_sample(call->command, elapsed_ns, weight);
}
GATE(GATE_COMMAND_LOG, .timed = on_timed, .replied_large = on_replied)

static void follow_settings(void)
{
    gate_switch_for_all(GATE_COMMAND_LOG, slow_us >= 0 || spike_ms > 0 || keeps_histograms ||
                                              large_request_bytes >= 0 || large_reply_bytes >= 0);
    gate_time_all(GATE_COMMAND_LOG, (slow_us >= 0 && slow_us < FAST_COMMAND_US_MAX) ||
                                        is_over(QUICK_REQUEST_BYTES_MAX, large_request_bytes) ||
                                        is_over(SMALL_REPLY_BYTES_MAX, large_reply_bytes));
}

static const struct setting settings[] = {
    {.name = "slowlog-log-slower-than",
     .alias = "commandlog-execution-slower-than",
     .type = SETTING_INTEGER,
     .number = &slow_us,
     .initial = "10000",
     .min = -1,
     .max = INT64_MAX,
     .changed = follow_settings,
     .help = "Slow log threshold in microseconds; -1 disables the slow log. Below 1000, "
             "every fast command is timed, which slows it down."},
    {.name = "commandlog-request-larger-than",
     .type = SETTING_INTEGER,
     .number = &large_request_bytes,
     .initial = "1048576",
     .min = -1,
     .max = INT64_MAX,
     .changed = follow_settings,
     .help =
         "Size in bytes above which COMMANDLOG records a request; -1 disables that. Below 16384, "
         "every fast command is timed, which slows it down."},
    {.name = "commandlog-reply-larger-than",
     .type = SETTING_INTEGER,
     .number = &large_reply_bytes,
     .initial = "1048576",
     .min = -1,
     .max = INT64_MAX,
     .changed = follow_settings,
     .help =
         "Size in bytes above which COMMANDLOG records a reply; -1 disables that. Below 1048576, "
         "every fast command is timed, which slows it down."},
    {.name = "latency-monitor-threshold",
     .type = SETTING_INTEGER,
     .number = &spike_ms,
     .initial = "0",
     .max = INT64_MAX,
     .changed = follow_settings,
     .help = "Duration in milliseconds from which LATENCY records a spike; 0 disables it."},
    {.name = "latency-tracking",
     .type = SETTING_BOOLEAN,
     .number = &keeps_histograms,
     .initial = "yes",
     .changed = follow_settings,
     .help = "Whether to keep per-command latency histograms for LATENCY HISTOGRAM and INFO."},
};
REGISTER_SETTINGS(settings)
