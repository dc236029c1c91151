/* Per-command latency histograms, for LATENCY HISTOGRAM and the percentiles in INFO latencystats. A
 * core allocates a command's histogram when it first times that command. Fast commands are only
 * sampled, so a histogram gives the distribution, which is scaled by the exact number of calls. */
#include <math.h>

#include "core/base/memory.h"
#include "core/engine/command/statistics.h"
#include "core/runtime/core.h"
#include "core/runtime/module.h"
#include "core/runtime/settings/setting.h"
#include "core/runtime/stats/info.h"
#include "core/session/observe/timing.h"

enum { FIRST_BOUND_BITS = 10, BOUND_COUNT = 32 }; /* bucket bounds double, from about 1 us */

enum { PERCENTILES_MAX = 64 };

static struct histogram *times_ns[CORES_MAX][COMMANDS_MAX];

static struct percentiles {
    size_t count;
    double at[PERCENTILES_MAX];
} percentiles; /* guarded by the settings lock */

static const char *parse_percentiles(struct bytes text)
{
    struct percentiles parsed = {0};
    while (text.length) {
        double percentile;
        if (parsed.count == PERCENTILES_MAX)
            return "latency-tracking-info-percentiles takes at most 64 parameters";
        if (!parse_double(bytes_take_until(&text, " "), &percentile))
            return "Invalid latency-tracking-info-percentiles parameters";
        if (percentile < 0 || percentile > 100)
            return "latency-tracking-info-percentiles parameters should sit between [0.0,100.0]";
        parsed.at[parsed.count++] = percentile;
    }
    percentiles = parsed;
    return NULL;
}

static void append_percentile(struct buffer *out, const char *prefix, double percentile)
{
    char text[DOUBLE_TEXT_MAX];
    buffer_append(out, bytes_of(prefix));
    buffer_append(out, format_double(text, percentile));
}

static void format_percentiles(struct buffer *out)
{
    for (size_t i = 0; i < percentiles.count; i++)
        append_percentile(out, i ? " " : "", percentiles.at[i]);
}

static const struct setting settings[] = {
    {.name = "latency-tracking-info-percentiles",
     .type = SETTING_CUSTOM,
     .flags = SETTING_WORDS,
     .initial = "50 99 99.9",
     .parse = parse_percentiles,
     .format = format_percentiles,
     .help = "The percentiles that INFO latencystats gives for each command; up to 64."},
};
REGISTER_SETTINGS(settings)

void latency_add_sample(const struct command *command, uint64_t elapsed_ns, unsigned weight)
{
    struct histogram **place = &times_ns[core_index()][command->id];
    if (unlikely(!*place)) {
        struct histogram *histogram = memory_alloc_aligned(MEMORY_BUFFERS, sizeof *histogram);
        if (!histogram)
            return;
        histogram_reset(histogram);
        STORE_RELEASE(*place, histogram);
    }
    histogram_add(*place, MAX(elapsed_ns, 1), weight);
}

/* Merges the command's histograms from all cores. Returns false if it has never been timed. */
static bool merge(struct histogram *total, const struct command *command)
{
    histogram_reset(total);
    for (unsigned core = 0; core < core_count; core++) {
        const struct histogram *histogram = LOAD_ACQUIRE(times_ns[core][command->id]);
        if (histogram)
            histogram_merge(total, histogram);
    }
    return total->max > 0;
}

static void reply_histogram(struct reply *reply, const struct command *command, uint64_t calls)
{
    struct histogram histogram;
    merge(&histogram, command);
    uint64_t total = histogram_count_below(&histogram, FIRST_BOUND_BITS + BOUND_COUNT - 1);
    reply_string(reply, command->name);
    reply_map(reply, 2);
    reply_string(reply, "calls");
    reply_integer(reply, (int64_t)calls);
    reply_string(reply, "histogram_usec");
    size_t mark = reply_mark(reply), pairs = 0;
    int64_t shown = 0;
    for (unsigned bits = FIRST_BOUND_BITS; total && bits < FIRST_BOUND_BITS + BOUND_COUNT; bits++) {
        double share = (double)histogram_count_below(&histogram, bits) / (double)total;
        int64_t within = llround(share * (double)calls);
        if (within > shown) {
            reply_integer(reply, (int64_t)((1ULL << bits) / NS_PER_US));
            reply_integer(reply, shown = within);
            pairs++;
        }
    }
    reply_aggregate_at(reply, mark, AS_MAP, pairs);
}

static void run_histogram(struct call *call)
{
    bool is_named[COMMANDS_MAX] = {0};
    const struct command *command;
    for (size_t i = 2; i < call->argc; i++)
        if ((command = command_named(call->argv[i])))
            is_named[command->id] = true;
    size_t mark = reply_mark(call->reply), count = 0;
    for (size_t id = 0; (command = command_at(id)); id++) {
        uint64_t calls = statistics_calls_of(command);
        if (calls && (call->argc == 2 || is_named[id] ||
                      (command->container && is_named[command->container->id]))) {
            reply_histogram(call->reply, command, calls);
            count++;
        }
    }
    reply_aggregate_at(call->reply, mark, AS_MAP, count);
}

static void write_percentiles(struct buffer *out)
{
    settings_lock();
    struct percentiles wanted = percentiles;
    settings_unlock();
    struct histogram times;
    for (size_t id = 0; wanted.count && command_at(id); id++) {
        if (!merge(&times, command_at(id)))
            continue;
        buffer_printf(out, "latency_percentiles_usec_%s:", command_at(id)->name);
        for (size_t i = 0; i < wanted.count; i++) {
            append_percentile(out, i ? ",p" : "p", wanted.at[i]);
            buffer_printf(out, "=%.3f",
                          (double)histogram_quantile(&times, wanted.at[i] / 100) / NS_PER_US);
        }
        buffer_append(out, BYTES("\r\n"));
    }
}

static void reset_histograms(void)
{
    for (unsigned core = 0; core < core_count; core++) {
        for (size_t id = 0; id < COMMANDS_MAX; id++) {
            struct histogram *histogram = LOAD_ACQUIRE(times_ns[core][id]);
            if (histogram)
                histogram_reset(histogram);
        }
    }
}
INFO_WRITER(percentiles_writer, "latencystats", .write = write_percentiles,
            .reset = reset_histograms)

static void free_histograms(void)
{
    for (unsigned core = 0; core < core_count; core++) {
        for (size_t id = 0; id < COMMANDS_MAX; id++) {
            memory_free(MEMORY_BUFFERS, times_ns[core][id]);
            times_ns[core][id] = NULL;
        }
    }
}
MODULE(latency_histograms, .stop = free_histograms)

// clang-format off
static const struct command commands[] = {
    {.name = "latency|histogram", .run = run_histogram, .arity = -2,
     .flags = CMD_ADMIN | CMD_NO_SCRIPT | CMD_LOADING | CMD_STALE,
     .tips = TIP_NONDETERMINISTIC | TIP_REQUEST_ALL_NODES | TIP_RESPONSE_SPECIAL,
     .syntax = "[command ...]",
     .summary = "Returns a cumulative latency histogram for each command."},
};
// clang-format on
REGISTER_COMMANDS(commands)
