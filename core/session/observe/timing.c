#include "core/session/observe/timing.h"

#include "core/engine/command/dispatch.h"
#include "core/engine/command/gate.h"
#include "core/runtime/settings/setting.h"

enum { FAST_COMMAND_US_MAX = 1000 };

static int64_t slow_us, spike_ms, keeps_histograms;

static void on_timed(struct call *call, uint64_t elapsed_ns, unsigned weight)
{
    int64_t slow = LOAD_RELAXED(slow_us), spike = LOAD_RELAXED(spike_ms);
    if (slow >= 0 && elapsed_ns / NS_PER_US >= (uint64_t)slow &&
        !(call->command->flags & CMD_SKIP_SLOWLOG))
        slowlog_add(call, elapsed_ns / NS_PER_US);
    if (spike > 0 && elapsed_ns / NS_PER_MS >= (uint64_t)spike)
        latency_add_spike(call->command, elapsed_ns / NS_PER_MS);
    if (LOAD_RELAXED(keeps_histograms))
        latency_add_sample(call->command, elapsed_ns, weight);
}
GATE(GATE_SLOWLOG, .timed = on_timed)

static void follow_settings(void)
{
    gate_switch_for_all(GATE_SLOWLOG, slow_us >= 0 || spike_ms > 0 || keeps_histograms);
    dispatch_time_all(slow_us >= 0 && slow_us < FAST_COMMAND_US_MAX);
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
