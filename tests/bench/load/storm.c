/* An expiry storm: --keys keys expire at one deadline, beside --live keys that do not. */
#include "core/base/random.h"
#include "tests/bench/load/crowd.h"
#include "tests/bench/load/fill.h"
#include "tests/bench/load/probe.h"

enum { DAY_S = 86400, CALM_MS = 1700, CALM_LEAD_MS = 1900, SLOWEST_FILL_PER_S = 400000 };

/* Returns the deadline, on CLOCK_REALTIME. Live keys have the lowest numbers. */
static int64_t write_keys(void)
{
    struct expiry lasting = expiry_of("EX", DAY_S);
    int64_t live = options.mixed ? options.live_keys : 0, dying = options.keys;
    fill(live, options.live_keys - live, lasting);

    int64_t lead_s = options.lead_s ? options.lead_s : 6 + (live + dying) / SLOWEST_FILL_PER_S;
    int64_t deadline_ms = clock_ns(CLOCK_REALTIME) / MILLISECOND_NS + lead_s * 1000;
    struct expiry brief = expiry_of("PXAT", deadline_ms);
    struct random random = {.state = 2};
    struct load_client *client = client_open();
    while (live + dying) {
        if ((int64_t)random_below(&random, (uint64_t)(live + dying)) < live) {
            fill_one(client, --live, &lasting);
            continue;
        }
        if (options.spread_s)
            brief = expiry_of(
                "PXAT",
                deadline_ms + (int64_t)random_below(&random, (uint64_t)options.spread_s * 1000));
        fill_one(client, options.live_keys + --dying, &brief);
    }
    int64_t size = client_dbsize(client);
    client_close(client);
    if (deadline_ms * MILLISECOND_NS - clock_ns(CLOCK_REALTIME) < 2 * SECOND_NS)
        fail("the fill ran into the deadline: give a longer --lead");
    if (size != options.live_keys + options.keys)
        fail("DBSIZE is not the number of keys written: start the server empty, with room");
    return deadline_ms * MILLISECOND_NS;
}

static void watch_storm(int64_t deadline_ns)
{
    double (*probe)(const struct phase *) = options.saturate ? probe_throughput : probe_latency;
    struct phase phase = {"calm", CALM_MS * MILLISECOND_NS, CALM_MS * MILLISECOND_NS,
                          .deadline_ns = deadline_ns};
    if (options.timeline && !(phase.timeline = fopen(options.timeline, "w")))
        fail("cannot write %s", options.timeline);
    mix_choose(options.live_keys, DAY_S);
    sleep_ns(deadline_ns - clock_ns(CLOCK_REALTIME) - CALM_LEAD_MS * MILLISECOND_NS);
    double calm_rate = probe(&phase);

    phase.name = "storm";
    phase.is_storm = true;
    /* Throughput counts only while the storm lasts: the calm after it would flatter. */
    phase.least_ns = options.saturate ? 0 : options.linger_s * SECOND_NS;
    phase.most_ns = (options.spread_s + options.seconds) * SECOND_NS;
    while (clock_ns(CLOCK_REALTIME) < deadline_ns)
        continue;
    double storm_rate = probe(&phase);
    if (options.saturate)
        printf("kept_percent=%.0f ", 100 * storm_rate / calm_rate);
    if (phase.timeline && fclose(phase.timeline))
        fail("cannot write %s", options.timeline);
}

/* How much of the expired keys' share of memory goes back to the system, and when 80% of it has. */
static void watch_return(double empty, double full, int64_t deadline_ns)
{
    double share =
        (full - empty) * (double)options.keys / (double)(options.keys + options.live_keys);
    double returned = 0, return_s = -1;
    for (int64_t end_ns = now_ns() + options.settle_s * SECOND_NS; now_ns() < end_ns;) {
        returned = (full - server_memory()) / share;
        if (return_s < 0 && returned >= 0.8)
            return_s = (double)(clock_ns(CLOCK_REALTIME) - deadline_ns) / 1e9;
        sleep_ns(20 * MILLISECOND_NS);
    }
    printf("returned_percent=%.0f return_s=%.2f ", 100 * returned, return_s);
}

void run_storm(void)
{
    double empty = server_memory();
    int64_t deadline_ns = write_keys();
    double full = server_memory();
    watch_storm(deadline_ns);
    if (options.settle_s)
        watch_return(empty, full, deadline_ns);
    /* Memory counts as reclaimed only if keys of another size can live in it. */
    options.value_size = 2 * options.value_size + options.key_size;
    fill(options.live_keys + options.keys, options.keys / 2, expiry_of("EX", DAY_S));
    printf("refill_growth=%.2f lost_live_keys=%ld empty_mib=%.0f",
           (server_memory() - empty) / (full - empty), misses, empty / MIB);
}
