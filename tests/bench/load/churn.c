/* Saturating workloads that do not add data over time, so memory should stay flat. */
#include "tests/bench/load/crowd.h"
#include "tests/bench/load/fill.h"

#include <stdio.h>
#include <string.h>

enum { DAY_S = 86400, SAMPLE_GAP_MS = 20, STALL_S = 20 };

static int64_t iteration;
static int64_t middle_ms; /* deadlines move away from this, a millisecond a request */
static struct expiry of_a_day, of_a_millisecond;

static void lengthen(struct load_client *client)
{
    iteration++;
    put_pexpireat(client, iteration % options.keys, middle_ms + iteration);
}

static void shorten(struct load_client *client)
{
    iteration++;
    put_pexpireat(client, iteration % options.keys, middle_ms - iteration);
}

static void set_and_delete(struct load_client *client)
{
    if (client->sent % 2 == 0)
        put_set(client, options.keys + ++iteration, &of_a_day);
    else
        put_del(client, options.keys + iteration);
}

static void set_brief(struct load_client *client)
{
    put_set(client, options.keys + ++iteration, &of_a_millisecond);
}

static const struct pattern {
    const char *name;
    void (*put_request)(struct load_client *client);
} patterns[] = {
    {"lengthen", lengthen},
    {"shorten", shorten},
    {"delete", set_and_delete},
    {"brief", set_brief},
};

static const struct pattern *chosen_pattern(void)
{
    for (size_t i = 0; options.pattern && i < ARRAY_COUNT(patterns); i++)
        if (!strcmp(options.pattern, patterns[i].name))
            return &patterns[i];
    fail("--pattern is lengthen, shorten, delete or brief");
}

void run_churn(void)
{
    const struct pattern *pattern = chosen_pattern();
    if (options.depth % 2)
        fail("churn needs an even --depth, to keep a SET and its DEL together");
    of_a_day = expiry_of("EX", DAY_S);
    of_a_millisecond = expiry_of("PX", 1);
    middle_ms = (clock_ns(CLOCK_REALTIME) / SECOND_NS + DAY_S) * 1000 + options.operations;
    fill(0, options.keys, expiry_of("PXAT", middle_ms));

    struct crowd crowd;
    double filled = server_memory(), first_half_peak = filled, peak = filled;
    int64_t start_ns = now_ns(), sample_ns = 0, progress_ns = start_ns, progress = 0;
    crowd_start(&crowd, pattern->put_request);
    while (crowd.operations < options.operations) {
        int64_t polled_ns = crowd_poll(&crowd);
        if (polled_ns < sample_ns)
            continue;
        sample_ns = polled_ns + SAMPLE_GAP_MS * MILLISECOND_NS;
        double resident = server_memory();
        peak = MAX(peak, resident);
        first_half_peak = crowd.operations <= options.operations / 2 ? peak : first_half_peak;
        progress_ns = crowd.operations > progress ? polled_ns : progress_ns;
        progress = crowd.operations;
        if (polled_ns - progress_ns > STALL_S * SECOND_NS)
            fail("the server stopped answering");
    }
    printf("ops_per_s=%.0f filled_mib=%.1f growth_mib=%.1f second_half_growth_mib=%.1f",
           (double)crowd.operations * 1e9 / (double)(now_ns() - start_ns), filled / MIB,
           (peak - filled) / MIB, (peak - first_half_peak) / MIB);
    crowd_stop(&crowd);
}
