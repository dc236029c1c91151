#include "tests/bench/dpdk_load/driver.h"

#include <sched.h>

#include "core/base/buffer_chain.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/runtime/stats/metric.h"
#include "dataplane/loop/clock.h"
#include "dataplane/port/lcore_port.h"

#define SILENCE_MAX_NS (30 * NS_PER_S)
#define YIELD_AFTER_NS (200 * NS_PER_US)
enum { PERCENT = 100, REPLY_SHOWN_MAX = 100 };

struct client {
    struct driver *driver;
    struct stream *stream;
    struct buffer expected;
    size_t checked; /* of the expected bytes */
    uint64_t sent_ns;
    uint64_t fills; /* the requests in flight that fill the keyspace */
};

static void fail(struct driver *driver, const char *what, struct bytes detail)
{
    if (!__atomic_exchange_n(&driver->plan->failed, true, __ATOMIC_RELAXED))
        log_line(LOG_LEVEL_WARNING, "%s%.*s", what, BYTES_SHOWN(detail, REPLY_SHOWN_MAX));
}

static void add_fills(struct client *client)
{
    struct plan *plan = client->driver->plan;
    uint64_t keys = (uint64_t)plan->workload.keys, depth = (uint64_t)plan->depth;
    uint64_t first = __atomic_fetch_add(&plan->keys_claimed, depth, __ATOMIC_RELAXED);
    for (uint64_t key = first; key < MIN(first + depth, keys); key++, client->fills++)
        workload_add(&plan->texts, key, true, &client->driver->requests, &client->expected);
}

static void add_mix(struct client *client)
{
    struct driver *driver = client->driver;
    const struct plan *plan = driver->plan;
    for (int64_t i = 0; i < plan->depth; i++) {
        uint64_t key = random_below(&driver->random, (uint64_t)plan->workload.keys);
        bool set = (int64_t)random_below(&driver->random, PERCENT) < plan->workload.sets_percent;
        workload_add(&plan->texts, key, set, &driver->requests, &client->expected);
    }
}

static void send_batch(struct client *client)
{
    struct driver *driver = client->driver;
    driver->requests.length = client->expected.length = client->checked = client->fills = 0;
    if (!driver->end_ns)
        add_fills(client);
    else if (driver->now_ns < driver->end_ns)
        add_mix(client);
    if (!driver->requests.length)
        return;
    client->sent_ns = driver->now_ns;
    driver->waiting++;
    if (driver->requests.failed || client->expected.failed ||
        !client->stream->ops->write(client->stream, buffer_bytes(&driver->requests)))
        fail(driver, "Out of memory", BYTES(""));
}

static void on_data(struct stream *stream, struct bytes data)
{
    struct client *client = stream->user;
    struct driver *driver = client->driver;
    if (data.length > client->expected.length - client->checked ||
        memcmp(data.data, client->expected.data + client->checked, data.length) != 0) {
        fail(driver, "A wrong reply: ", data);
        return;
    }
    driver->progress_ns = driver->now_ns;
    client->checked += data.length;
    if (client->checked < client->expected.length)
        return;
    driver->waiting--;
    if (client->fills) {
        __atomic_fetch_add(&driver->plan->keys_filled, client->fills, __ATOMIC_RELAXED);
    } else {
        driver->operations += driver->now_ns < driver->end_ns ? (uint64_t)driver->plan->depth : 0;
        histogram_add(&driver->latency_ns, driver->now_ns - client->sent_ns, 1);
    }
    send_batch(client);
}

static void on_closed(struct stream *stream, const char *cause)
{
    struct driver *driver = ((struct client *)stream->user)->driver;
    if (!driver->closing)
        fail(driver, "A connection ended: ", bytes_of(cause));
}

static void on_end(struct stream *stream)
{
    on_closed(stream, "the server closed it");
}

static void ignore(struct stream *stream)
{
    (void)stream;
}

static const struct stream_handler handler = {.on_data = on_data,
                                              .on_drain = ignore,
                                              .on_end = on_end,
                                              .on_closed = on_closed,
                                              .on_connected = ignore};

static void run_iteration(struct driver *driver, struct lcore_port *lcore, struct stack *stack)
{
    uint64_t start_ns = driver->now_ns;
    stack_advance(stack, start_ns);
    unsigned received = lcore_port_receive(lcore, stack, start_ns);
    stack_flush(stack);
    lcore_port_send(lcore);
    lcore_port_release(lcore);
    if (start_ns - driver->progress_ns > YIELD_AFTER_NS)
        sched_yield(); /* the server may need this CPU */
    driver->now_ns = clock_monotonic_ns();
    if (received && start_ns < driver->end_ns)
        driver->busy_ns += driver->now_ns - start_ns;
    if (driver->waiting && driver->now_ns - driver->progress_ns > SILENCE_MAX_NS)
        fail(driver, "The server does not answer", BYTES(""));
}

/* A core that has finished keeps polling, to hand off frames to the other cores. */
static void drive(struct driver *driver, struct lcore_port *lcore, struct stack *stack,
                  struct client *clients, size_t count)
{
    struct plan *plan = driver->plan;
    for (size_t i = 0; i < count && !LOAD_RELAXED(plan->failed); i++) {
        clients[i] =
            (struct client){driver, stack_connect(stack, plan->server, &handler, &clients[i])};
        if (clients[i].stream)
            send_batch(&clients[i]);
        else
            fail(driver, "The server's address is out of reach, or there are too many connections",
                 BYTES(""));
    }
    while (!LOAD_RELAXED(plan->failed) &&
           LOAD_RELAXED(plan->keys_filled) < (uint64_t)plan->workload.keys)
        run_iteration(driver, lcore, stack);
    driver->progress_ns = driver->now_ns;
    driver->end_ns = driver->now_ns + (uint64_t)plan->seconds * NS_PER_S;
    for (size_t i = 0; i < count && !LOAD_RELAXED(plan->failed); i++)
        send_batch(&clients[i]);
    while (!LOAD_RELAXED(plan->failed) && driver->waiting)
        run_iteration(driver, lcore, stack);
    __atomic_fetch_add(&plan->cores_finished, 1, __ATOMIC_RELAXED);
    while (!LOAD_RELAXED(plan->failed) && LOAD_RELAXED(plan->cores_finished) < plan->core_count)
        run_iteration(driver, lcore, stack);
}

void *driver_run(void *argument)
{
    struct driver *driver = argument;
    const struct plan *plan = driver->plan;
    metrics_attach(driver->core);
    driver->random.state = driver->core;
    driver->progress_ns = driver->now_ns = clock_monotonic_ns();
    size_t count =
        ((size_t)plan->connections + plan->core_count - 1 - driver->core) / plan->core_count;
    struct client *clients = memory_zalloc(MEMORY_BUFFERS, count * sizeof *clients);
    struct lcore_port *lcore = clients ? lcore_port_open(driver->core) : NULL;
    struct stack_config network = plan->network;
    network.is_main_stack = driver->core == 0;
    struct stack_link link = lcore_port_link(lcore);
    struct stack *stack = lcore ? stack_create(&network, &link, driver->now_ns) : NULL;
    if (stack) {
        drive(driver, lcore, stack, clients, count);
        driver->closing = true;
        lcore_port_begin_closing(lcore);
        stack_destroy(stack);
    } else {
        fail(driver, "Out of memory", BYTES(""));
    }
    if (lcore)
        lcore_port_close(lcore);
    for (size_t i = 0; clients && i < count; i++)
        buffer_free(&clients[i].expected);
    memory_free(MEMORY_BUFFERS, clients);
    buffer_free(&driver->requests);
    buffer_chain_release_cache();
    return NULL;
}
