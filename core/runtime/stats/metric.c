#include "core/runtime/stats/metric.h"

#include <string.h>

enum { SHARED_ROW = METRIC_OTHER_THREADS, ROWS, DISTRIBUTIONS_MAX = 128 };

static const struct metric *metrics[METRICS_MAX];
static unsigned metric_count;
static unsigned rows_attached;
static const struct distribution *distributions[DISTRIBUTIONS_MAX];
static unsigned distribution_count;

/* Only a row's core may write to it, so a reset records each counter's value in `at_reset`. */
static int64_t rows[ROWS][METRICS_MAX] CACHE_ALIGNED;
static int64_t at_reset[ROWS][METRICS_MAX];

_Thread_local int64_t *metric_row = rows[SHARED_ROW];

void metric_register(struct metric *metric)
{
    assert(metric_count < METRICS_MAX && "the metric table is full: raise METRICS_MAX");
    assert(!metric_find(metric->name));
    unsigned at = metric->column = metric_count++;
    for (; at > 0 && strcmp(metrics[at - 1]->name, metric->name) > 0; at--)
        metrics[at] = metrics[at - 1];
    metrics[at] = metric;
}

void distribution_register(const struct distribution *distribution)
{
    assert(distribution_count < DISTRIBUTIONS_MAX &&
           "the distribution table is full: raise DISTRIBUTIONS_MAX");
    distributions[distribution_count++] = distribution;
}

const struct distribution *distribution_at(size_t index)
{
    return index < distribution_count ? distributions[index] : NULL;
}

void metrics_attach(unsigned core)
{
    metric_row = rows[core];
    unsigned seen = LOAD_RELAXED(rows_attached);
    while (seen <= core && !__atomic_compare_exchange_n(&rows_attached, &seen, core + 1, false,
                                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
}

int64_t metric_on_core(const struct metric *metric, unsigned core)
{
    return LOAD_RELAXED(rows[core][metric->column]) - LOAD_RELAXED(at_reset[core][metric->column]);
}

int64_t metric_total(const struct metric *metric)
{
    if (metric->read)
        return metric->read();
    int64_t total = metric_on_core(metric, SHARED_ROW);
    for (unsigned core = 0; core < LOAD_RELAXED(rows_attached); core++)
        total += metric_on_core(metric, core);
    return total;
}

const struct metric *metric_find(const char *name)
{
    for (unsigned i = 0; i < metric_count; i++)
        if (strcmp(metrics[i]->name, name) == 0)
            return metrics[i];
    return NULL;
}

const struct metric *metric_at(size_t index)
{
    return index < metric_count ? metrics[index] : NULL;
}

static void reset_on_row(unsigned row, unsigned column)
{
    STORE_RELAXED(at_reset[row][column], LOAD_RELAXED(rows[row][column]));
}

void metrics_reset_counters(void)
{
    for (unsigned i = 0; i < metric_count; i++) {
        if (metrics[i]->kind != METRIC_COUNTER)
            continue;
        reset_on_row(SHARED_ROW, metrics[i]->column);
        for (unsigned core = 0; core < LOAD_RELAXED(rows_attached); core++)
            reset_on_row(core, metrics[i]->column);
    }
}
