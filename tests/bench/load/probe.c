#include "tests/bench/load/probe.h"

#include "core/base/random.h"
#include "tests/bench/load/crowd.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>

enum { GAP_NS = 100000, WATCH_GAP_MS = 5, WINDOW_GETS = 500, TIMEOUT_S = 20 };

/* Asks for DBSIZE on a connection of its own, until 99% of the dying keys are gone. */
struct watch {
    struct load_client *client;
    int64_t deadline_ns;
    int64_t ask_ns, drained_ns; /* from the deadline */
    int64_t most_overdue;       /* keys past their deadline and still there */
};

static struct watch watch_start(const struct phase *phase)
{
    return (struct watch){client_open(), phase->deadline_ns,
                          .drained_ns = phase->is_storm ? -1 : 0};
}

static void watch_poll(struct watch *watch)
{
    struct load_client *client = watch->client;
    if (watch->drained_ns >= 0)
        return;
    int64_t elapsed_ns = clock_ns(CLOCK_REALTIME) - watch->deadline_ns;
    if (client->sent == client->received) {
        if (elapsed_ns >= watch->ask_ns) {
            put_word(client, "DBSIZE", EXPECT_NUMBER);
            client_send(client);
            watch->ask_ns = elapsed_ns;
        }
    } else if (client_readable(client) && client_receive(client)) {
        int64_t left = client->number - options.live_keys;
        double due_share =
            options.spread_s ? MIN(1, (double)watch->ask_ns / 1e9 / (double)options.spread_s) : 1;
        int64_t overdue = left - (int64_t)((1 - due_share) * (double)options.keys);
        watch->most_overdue = MAX(watch->most_overdue, overdue);
        watch->drained_ns = left <= options.keys / 100 ? elapsed_ns : -1;
        watch->ask_ns = elapsed_ns + WATCH_GAP_MS * MILLISECOND_NS;
    }
}

/* The drain runs from when 99% were due until 99% were gone; -1 if that never came. */
static void watch_finish(struct watch *watch, const struct phase *phase)
{
    double drain_s = (double)watch->drained_ns / 1e9 - 0.99 * (double)options.spread_s;
    if (phase->is_storm)
        printf("drain_s=%.4f most_overdue=%ld ", watch->drained_ns < 0 ? -1 : MAX(drain_s, 0),
               watch->most_overdue);
    client_close(watch->client);
}

static bool goes_on(const struct phase *phase, const struct watch *watch, int64_t elapsed_ns)
{
    return elapsed_ns < phase->most_ns && (elapsed_ns < phase->least_ns || watch->drained_ns < 0);
}

static int compare(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static double quantile_us(const int64_t *sorted_ns, int64_t count, int64_t per_mille)
{
    int64_t index = MIN(count * per_mille / 1000, count - 1);
    return (double)sorted_ns[index] / 1e3;
}

/* A line for each window of GETs: seconds from the deadline, p99 in µs, resident MiB. */
static void write_timeline(const struct phase *phase, int64_t start_ns, int64_t *latencies_ns,
                           int64_t count, const double *memory)
{
    for (int64_t window = 0; window < count / WINDOW_GETS; window++) {
        int64_t first = window * WINDOW_GETS;
        qsort(latencies_ns + first, WINDOW_GETS, sizeof *latencies_ns, compare);
        (void)fprintf(phase->timeline, "%.3f,%.0f,%.1f\n",
                      (double)(start_ns + first * GAP_NS - phase->deadline_ns) / 1e9,
                      quantile_us(latencies_ns + first, WINDOW_GETS, 990), memory[window] / MIB);
    }
}

/* Were the client to spin, the machine's background threads would have to take a CPU from it or
 * from the server, for milliseconds at a time. So it sleeps between requests, and takes its CPU
 * back at once by real-time priority, if it may have that. */
static void set_urgency(bool is_urgent)
{
    sched_setscheduler(0, is_urgent ? SCHED_FIFO : SCHED_OTHER, &(struct sched_param){is_urgent});
}

static bool await_reply(const struct load_client *client, int64_t span_ns)
{
    struct timespec limit = {0, MIN(MAX(span_ns, 0), GAP_NS)};
    return ppoll(&(struct pollfd){client->socket, POLLIN}, 1, &limit, NULL) > 0;
}

double probe_latency(const struct phase *phase)
{
    static struct random random = {.state = 1};
    size_t most = (size_t)(phase->most_ns / GAP_NS) + 1;
    int64_t *latencies_ns = allocate(most * sizeof *latencies_ns);
    double *memory = allocate((most / WINDOW_GETS + 1) * sizeof *memory);
    struct load_client *client = client_open();
    struct watch watch = watch_start(phase);
    set_urgency(true);
    int64_t start_ns = now_ns(), wall_start_ns = clock_ns(CLOCK_REALTIME);
    for (;;) {
        int64_t elapsed_ns = now_ns() - start_ns, due_ns = client->sent * GAP_NS;
        bool more = goes_on(phase, &watch, due_ns);
        if (!more && client->received == client->sent)
            break;
        if (elapsed_ns > phase->most_ns + TIMEOUT_S * SECOND_NS)
            fail("the server stopped answering");
        bool may_send = more && client->sent - client->received < DEPTH_MAX;
        if (may_send && elapsed_ns >= due_ns) {
            if (phase->timeline && client->sent % WINDOW_GETS == 0)
                memory[client->sent / WINDOW_GETS] = server_memory();
            put_get(client, (int64_t)random_below(&random, (uint64_t)options.live_keys));
            client_send(client);
        }
        if (await_reply(client, may_send ? start_ns + client->sent * GAP_NS - now_ns() : GAP_NS)) {
            int64_t answered = client->received;
            for (client_receive(client); answered < client->received; answered++)
                latencies_ns[answered] = now_ns() - start_ns - answered * GAP_NS;
        }
        watch_poll(&watch);
    }
    set_urgency(false);
    int64_t count = client->sent;
    if (phase->timeline)
        write_timeline(phase, wall_start_ns, latencies_ns, count, memory);
    qsort(latencies_ns, (size_t)count, sizeof *latencies_ns, compare);
    static const struct {
        const char *name;
        int64_t per_mille;
    } quantiles[] = {{"p50", 500}, {"p99", 990}, {"p999", 999}, {"max", 1000}};
    for (size_t i = 0; i < ARRAY_COUNT(quantiles); i++)
        printf("%s_%s_us=%.0f ", phase->name, quantiles[i].name,
               quantile_us(latencies_ns, count, quantiles[i].per_mille));
    watch_finish(&watch, phase);
    client_close(client);
    free(memory);
    free(latencies_ns);
    return 1e9 / GAP_NS;
}

double probe_throughput(const struct phase *phase)
{
    struct crowd crowd;
    crowd_start(&crowd, mix_put);
    struct watch watch = watch_start(phase);
    int64_t start_ns = now_ns(), elapsed_ns;
    do {
        elapsed_ns = crowd_poll(&crowd) - start_ns;
        watch_poll(&watch);
    } while (goes_on(phase, &watch, elapsed_ns));
    double rate = (double)crowd.operations * 1e9 / (double)elapsed_ns;
    printf("%s_ops_per_s=%.0f ", phase->name, rate);
    watch_finish(&watch, phase);
    crowd_stop(&crowd);
    return rate;
}
