/* The server side of `mayflyctl expiry forecast`. A first key scan counts the keys that expire in
 * each coming second. A herd is a run of seconds whose counts are far above the median around them.
 * A second scan counts the key prefixes in each herd. */
#include <stdlib.h>

#include "control/admin/job.h"
#include "control/admin/values.h"
#include "core/base/memory.h"
#include "core/runtime/core.h"
#include "core/runtime/host.h"

enum {
    HORIZON_MAX_S = 31 * 86400,
    SURROUNDINGS_S = 600,
    TIMES_USUAL = 5,
    HERDS_MAX = 16,
    PREFIXES_COUNTED = 32,
    PREFIXES_SHOWN = 5,
    PREFIX_BYTES_MAX = 48,
    CHART_ROWS = 24,
    CHART_WIDTH = 50,
};

struct herd {
    int64_t first_s, length_s; /* first_s counts from the start of the forecast */
    int64_t keys, peak;
};

struct prefix {
    int64_t keys;
    size_t length;
    char text[PREFIX_BYTES_MAX];
};

/* The first prefixes that a core finds. Keys are scanned in hash order, so the common prefixes are
 * among them. */
struct prefixes {
    struct prefix each[PREFIXES_COUNTED];
};

struct forecast {
    struct job job;
    struct key_scan key_scan;
    bool has_sought_herds;
    int64_t start_s, horizon_s, rate_min;
    uint32_t *counts; /* per core and second, plus a slot for later; summed into core 0's */
    struct prefixes *prefixes; /* per core and herd */
    struct herd herds[HERDS_MAX];
    size_t herd_count;
};

static void release(struct job *job)
{
    struct forecast *forecast = (struct forecast *)job;
    memory_free(MEMORY_BUFFERS, forecast->counts);
    memory_free(MEMORY_BUFFERS, forecast->prefixes);
}

static int64_t second_of(const struct forecast *forecast, const struct key *key)
{
    int64_t deadline_ms = item_deadline_ms(key->item);
    return deadline_ms ? MIN(MAX(deadline_ms / 1000 - forecast->start_s, 0), forecast->horizon_s)
                       : -1;
}

static void count_deadline(struct key *key, void *context)
{
    struct forecast *forecast = context;
    int64_t second = second_of(forecast, key);
    if (second >= 0)
        forecast->counts[core_index() * (forecast->horizon_s + 1) + second]++;
}

/* Returns the name up to the last colon before any digit: "user:profile:" for
 * "user:profile:17:name". */
static struct bytes prefix_of(struct bytes name)
{
    size_t end = 0, colon = 0;
    for (; end < MIN(name.length, PREFIX_BYTES_MAX) && (unsigned)(name.data[end] - '0') > 9; end++)
        colon = name.data[end] == ':' ? end + 1 : colon;
    return (struct bytes){name.data, colon ? colon : end};
}

static void add_to_prefix(struct prefixes *prefixes, struct bytes text, int64_t keys)
{
    for (struct prefix *each = prefixes->each; each < prefixes->each + PREFIXES_COUNTED; each++) {
        if (each->keys == 0)
            memcpy(each->text, text.data, each->length = text.length);
        if (bytes_equal(text, (struct bytes){each->text, each->length})) {
            each->keys += keys;
            return;
        }
    }
}

static void count_prefix(struct key *key, void *context)
{
    struct forecast *forecast = context;
    for (size_t i = 0; i < forecast->herd_count; i++)
        if ((uint64_t)(second_of(forecast, key) - forecast->herds[i].first_s) <
            (uint64_t)forecast->herds[i].length_s)
            add_to_prefix(&forecast->prefixes[(size_t)core_index() * HERDS_MAX + i],
                          prefix_of(key->name), 1);
}

static int compare_counts(const void *a, const void *b)
{
    return (*(const uint32_t *)a > *(const uint32_t *)b) -
           (*(const uint32_t *)a < *(const uint32_t *)b);
}

/* Returns the median count of the SURROUNDINGS_S seconds that start at first_s. */
static int64_t usual_rate(const struct forecast *forecast, int64_t first_s)
{
    uint32_t counts[SURROUNDINGS_S];
    size_t length = (size_t)MIN(SURROUNDINGS_S, forecast->horizon_s - first_s);
    qsort(memcpy(counts, forecast->counts + first_s, length * sizeof *counts), length,
          sizeof *counts, compare_counts);
    return counts[(length - 1) / 2];
}

/* Adds a herd to the list, which keeps the HERDS_MAX largest in time order. */
static void keep_herd(struct forecast *forecast, struct herd herd)
{
    struct herd *herds = forecast->herds, *smallest = herds;
    if (forecast->herd_count == HERDS_MAX) {
        for (struct herd *each = herds; each < herds + HERDS_MAX; each++)
            smallest = each->keys < smallest->keys ? each : smallest;
        if (smallest->keys >= herd.keys)
            return;
        memmove(smallest, smallest + 1,
                (size_t)(herds + --forecast->herd_count - smallest) * sizeof herd);
    }
    herds[forecast->herd_count++] = herd;
}

static void find_herds(struct forecast *forecast)
{
    struct herd herd = {0};
    for (int64_t second = 0, usual = 0; second <= forecast->horizon_s; second++) {
        if (second % SURROUNDINGS_S == 0 && second < forecast->horizon_s)
            usual = usual_rate(forecast, second);
        int64_t count = second < forecast->horizon_s ? forecast->counts[second] : 0;
        if (count > TIMES_USUAL * usual && count >= forecast->rate_min) {
            herd = (struct herd){.first_s = second - herd.length_s,
                                 .length_s = herd.length_s + 1,
                                 .keys = herd.keys + count,
                                 .peak = MAX(herd.peak, count)};
        } else if (herd.keys) {
            keep_herd(forecast, herd);
            herd = (struct herd){0};
        }
    }
}

static int most_keys_first(const void *a, const void *b)
{
    int64_t first = ((const struct prefix *)a)->keys, second = ((const struct prefix *)b)->keys;
    return (first < second) - (first > second);
}

static json_t *describe_prefixes(const struct forecast *forecast, size_t herd)
{
    struct prefixes *total = &forecast->prefixes[herd];
    for (size_t core = 1; core < core_count; core++) {
        const struct prefix *each = forecast->prefixes[core * HERDS_MAX + herd].each;
        for (size_t i = 0; i < PREFIXES_COUNTED && each[i].keys; i++)
            add_to_prefix(total, (struct bytes){each[i].text, each[i].length}, each[i].keys);
    }
    qsort(total->each, PREFIXES_COUNTED, sizeof *total->each, most_keys_first);
    json_t *shown = json_array();
    for (const struct prefix *each = total->each; each < total->each + PREFIXES_SHOWN && each->keys;
         each++) {
        struct buffer text = {0};
        buffer_append_escaped(&text, (struct bytes){each->text, each->length});
        json_array_append_new(shown, json_sprintf("%s* (%ld)", buffer_string(&text), each->keys));
        buffer_free(&text);
    }
    return shown;
}

static json_t *describe_herds(const struct forecast *forecast)
{
    json_t *rows = json_array();
    for (size_t i = 0; i < forecast->herd_count; i++) {
        const struct herd *herd = &forecast->herds[i];
        json_array_append_new(
            rows, json_pack("{s:o,s:I,s:I,s:I,s:I,s:o}", "herd_at",
                            value_moment(forecast->start_s + herd->first_s), "in_s",
                            (json_int_t)herd->first_s, "lasts_s", (json_int_t)herd->length_s,
                            "keys", (json_int_t)herd->keys, "peak_per_s", (json_int_t)herd->peak,
                            "prefixes", describe_prefixes(forecast, i)));
    }
    return rows;
}

/* Builds the chart's rows, up to the last expiry within the horizon. */
static json_t *draw_chart(const struct forecast *forecast, int64_t *total)
{
    int64_t end_s = forecast->horizon_s, keys[CHART_ROWS] = {0}, most = 0;
    while (end_s > 0 && forecast->counts[end_s - 1] == 0)
        end_s--;
    int64_t step_s = end_s / CHART_ROWS + 1;
    for (int64_t second = 0; second < end_s; second++) {
        *total += forecast->counts[second];
        keys[second / step_s] += forecast->counts[second];
        most = MAX(most, keys[second / step_s]);
    }
    char bar[CHART_WIDTH];
    memset(bar, '#', sizeof bar);
    json_t *rows = json_array();
    for (int64_t row = 0; most && row * step_s < end_s; row++)
        json_array_append_new(rows, json_pack("{s:o,s:I,s:I,s:s#}", "from",
                                              value_moment(forecast->start_s + row * step_s),
                                              "in_s", (json_int_t)row * step_s, "keys",
                                              (json_int_t)keys[row], "chart", bar,
                                              (int)((keys[row] * CHART_WIDTH + most - 1) / most)));
    return rows;
}

static json_t *report(struct job *job, struct buffer *error)
{
    (void)error;
    struct forecast *forecast = (struct forecast *)job;
    if (!forecast->has_sought_herds) {
        forecast->has_sought_herds = true;
        for (int64_t core = 1; core < core_count; core++)
            for (int64_t second = 0; second <= forecast->horizon_s; second++)
                forecast->counts[second] +=
                    forecast->counts[core * (forecast->horizon_s + 1) + second];
        find_herds(forecast);
        if (forecast->herd_count)
            return job_start_key_scan(job, &forecast->key_scan, count_prefix);
    }
    int64_t total = 0;
    json_t *chart = draw_chart(forecast, &total);
    return json_pack("{s:I,s:I,s:I,s:o,s:o}", "horizon_s", (json_int_t)forecast->horizon_s,
                     "keys_within", (json_int_t)total, "keys_later",
                     (json_int_t)forecast->counts[forecast->horizon_s], "expirations", chart,
                     "herds", describe_herds(forecast));
}

static json_t *handle_forecast(const json_t *request, struct buffer *error)
{
    static const struct job_kind kind = {
        .size = sizeof(struct forecast), .poll = report, .release = release};
    struct forecast *forecast = job_new(&kind);
    if (!forecast ||
        !request_number(request, "horizon", 1, HORIZON_MAX_S, &forecast->horizon_s, error) ||
        !request_number(request, "rate", 1, INT32_MAX, &forecast->rate_min, error))
        return NULL;
    forecast->start_s = host.unix_us() / 1000000;
    forecast->counts = memory_zalloc(
        MEMORY_BUFFERS, core_count * (size_t)(forecast->horizon_s + 1) * sizeof(uint32_t));
    forecast->prefixes =
        memory_zalloc(MEMORY_BUFFERS, (size_t)core_count * HERDS_MAX * sizeof(struct prefixes));
    if (!forecast->counts || !forecast->prefixes)
        return NULL;
    return job_start_key_scan(&forecast->job, &forecast->key_scan, count_deadline);
}

static const struct admin_request requests[] = {
    {.name = "expiry forecast", .handle = handle_forecast}};
REGISTER_ADMIN_REQUESTS(requests)
