/* Builds the text of INFO. A section shows its metrics (core/runtime/stats/metric.h), and the lines
 * that its writers add for anything that is not a single number. */
#pragma once

#include "core/base/buffer.h"
#include "core/runtime/stats/histogram.h"
#include "core/runtime/stats/metric.h"

/* The writers of a section run in the order of their names. */
struct info_writer {
    const char *name;
    const char *section;               /* in lower case */
    void (*write)(struct buffer *out); /* optional; runs on a core, with no shard locked for it */
    void (*reset)(void);               /* optional; for CONFIG RESETSTAT */
    struct info_writer *next;
};

void info_register(struct info_writer *writer);

#define INFO_WRITER(variable, ...)                                                                 \
    static struct info_writer variable = {.name = #variable, .section = __VA_ARGS__};              \
    AT_LOAD(register_##variable)                                                                   \
    {                                                                                              \
        info_register(&(variable));                                                                \
    }

/* Appends one "name:value" line. */
PRINTF_LIKE(2, 3) void info_line(struct buffer *out, const char *format, ...);

/* Writes the named sections, or "default", "all" or "everything". No name means "default". */
void info_write(struct buffer *out, const struct bytes *names, size_t name_count);
void info_reset(void);

/* These work on an array that has one histogram for each core. */
int64_t info_quantile(const struct histogram *per_core, double share);
void info_reset_histograms(struct histogram *per_core);

#define QUANTILE_METRIC(name, section, per_core, share, help)                                      \
    static int64_t read_##name(void)                                                               \
    {                                                                                              \
        return info_quantile(per_core, share);                                                     \
    }                                                                                              \
    METRIC(name, section, METRIC_GAUGE, help, .read = read_##name)

/* Declares NAME_p50_us, NAME_p99_us and NAME_max_us, since the start or CONFIG RESETSTAT, and
 * the distribution NAME_us. */
#define QUANTILE_METRICS(name, section, per_core, what)                                            \
    QUANTILE_METRIC(name##_p50_us, section, per_core, 0.5, "The median " what ".")                 \
    QUANTILE_METRIC(name##_p99_us, section, per_core, 0.99,                                        \
                    "The 99th percentile of the " what ".")                                        \
    QUANTILE_METRIC(name##_max_us, section, per_core, 1, "The longest " what ".")                  \
    DISTRIBUTION(name##_us, per_core, "The " what ".")                                             \
    static void reset_##name(void)                                                                 \
    {                                                                                              \
        info_reset_histograms(per_core);                                                           \
    }                                                                                              \
    INFO_WRITER(name##_writer, section, .reset = reset_##name)

/* A background job calls this after storing its outcome and before marking itself as ended. INFO
 * then never shows the job as ended beside the outcome of the previous job. */
void info_note_outcome(void);
