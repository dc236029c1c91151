#include "dataplane/loop/poller.h"

#include "core/base/buffer_chain.h"
#include "core/engine/client/serve.h"
#include "core/runtime/stats/metric.h"
#include "core/server/server.h"
#include "dataplane/loop/clock.h"
#include "dataplane/loop/loop.h"
#include "dataplane/loop/loop_settings.h"
#include "dataplane/port/lane.h"
#include "dataplane/socket/listeners.h"
#include "dataplane/tls/tls.h"

/* Beside a device, kernel sockets cost a system call a turn only while they are in use. */
#define QUIET_SOCKETS_INTERVAL_NS (200 * NS_PER_US)
#define SOCKETS_IN_USE_NS (2 * NS_PER_MS)
/* A device that cannot wake us is looked at between naps, which grow with the silence. */
#define BLIND_NAP_MIN_NS (20 * NS_PER_US)
#define BLIND_NAP_MAX_NS (2 * NS_PER_MS)
enum { SILENCE_PER_BLIND_NAP = 32 };
/* Each packet and each finished step would wake a core that shares its CPU with a handshaker, and
 * that adds half to the cost of a handshake. So while no regular client is active, it lends the CPU
 * for a spell, and then takes all that has come in one turn. */
#define LOAN_MAX_NS NS_PER_MS
#define REGULARS_ACTIVE_NS (20 * NS_PER_MS)

METRIC(core_loans, "dataplane", METRIC_COUNTER,
       "Times that a core left its CPU to TLS handshakes, for a millisecond at most.")
METRIC(core_busy_ns, "dataplane", METRIC_COUNTER,
       "Nanoseconds in turns that did work; the rest is empty polling and naps.")

static _Thread_local struct poller *current;

struct poller *poller_current(void)
{
    return current;
}

static void accept_from_stack(void *context, struct stream *stream)
{
    (void)context;
    loop_accept(stream);
}

static bool open_stack(struct poller *poller, const struct stack_config *network,
                       const uint16_t *ports, size_t port_count)
{
    poller->lane = lane_open(poller->core);
    if (!poller->lane)
        return false;
    struct stack_config config = *network;
    config.speaks_for_host = poller->core == 0;
    struct stack_link link = lane_link(poller->lane);
    link.accept = accept_from_stack;
    poller->stack = stack_create(&config, &link, clock_monotonic_ns());
    bool listening = poller->stack;
    for (size_t i = 0; listening && i < port_count; i++)
        listening = stack_listen(poller->stack, ports[i]);
    return listening;
}

bool poller_open(struct poller *poller, const struct stack_config *network, const uint16_t *ports,
                 size_t port_count)
{
    current = poller;
    worker_attach(poller->core);
    poller->keepalive_s = -1;
    poller->sockets = sockets_create();
    return poller->sockets && listeners_attach(poller->core, poller->sockets) &&
           (!network || open_stack(poller, network, ports, port_count));
}

void poller_close(struct poller *poller)
{
    if (poller->stack) {
        lane_begin_closing(poller->lane);
        stack_destroy(poller->stack);
    }
    if (poller->sockets)
        sockets_destroy(poller->sockets);
    worker_detach();
    if (poller->lane)
        lane_close(poller->lane);
    buffer_chain_release_cache();
    current = NULL;
}

static void follow_settings(struct poller *poller)
{
    int64_t keepalive_s = LOAD_RELAXED(loop_settings.keepalive_s);
    if (likely(keepalive_s == poller->keepalive_s))
        return;
    poller->keepalive_s = keepalive_s;
    sockets_set_keepalive(poller->sockets, (uint32_t)keepalive_s);
    if (poller->stack)
        stack_set_keepalive(poller->stack, (uint32_t)keepalive_s);
}

static unsigned receive(struct poller *poller, uint64_t now_ns)
{
    unsigned received = tls_receive();
    if (poller->stack) {
        stack_advance(poller->stack, now_ns);
        received += lane_receive(poller->lane, poller->stack, now_ns);
        if (now_ns < poller->sockets_due_ns)
            return received;
    }
    unsigned ready = sockets_receive(poller->sockets, now_ns);
    if (ready)
        poller->sockets_worked_ns = now_ns;
    bool in_use = now_ns - poller->sockets_worked_ns < SOCKETS_IN_USE_NS;
    poller->sockets_due_ns = in_use ? 0 : now_ns + QUIET_SOCKETS_INTERVAL_NS;
    return received + ready;
}

/* True if there is more to send. */
static bool flush(struct poller *poller)
{
    bool more = false;
    tls_flush();
    if (poller->stack) {
        stack_flush(poller->stack);
        more = !lane_send(poller->lane);
    }
    return sockets_flush(poller->sockets) || more || tls_has_work();
}

static uint64_t time_to_deadline_ns(const struct poller *poller, uint64_t now_ns)
{
    uint64_t deadline_ns = sockets_next_deadline_ns(poller->sockets);
    if (poller->stack)
        deadline_ns = MIN(deadline_ns, stack_next_deadline_ns(poller->stack));
    return deadline_ns > now_ns ? deadline_ns - now_ns : 0;
}

static void take_nap(struct poller *poller, uint64_t duration_ns, uint64_t silence_ns)
{
    struct pollfd watched[CORES_MAX + 2];
    unsigned count = 0;
    enum lane_nap kind =
        poller->lane ? lane_begin_nap(poller->lane, watched, &count) : LANE_NAP_WATCHED;
    if (kind == LANE_NAP_NOT_YET)
        return;
    if (kind == LANE_NAP_BLIND) {
        uint64_t blind_ns = MAX(silence_ns / SILENCE_PER_BLIND_NAP, BLIND_NAP_MIN_NS);
        duration_ns = MIN(duration_ns, MIN(blind_ns, BLIND_NAP_MAX_NS));
    }
    struct pollfd *sockets = &watched[count++];
    *sockets = (struct pollfd){.fd = sockets_descriptor(poller->sockets), .events = POLLIN};
    if (!worker_sleep_begin())
        return;
    idle_sleep_wait(&poller->nap, watched, count, duration_ns);
    worker_sleep_end();
    if (poller->lane)
        lane_end_nap(poller->lane);
    if (sockets->revents)
        poller->sockets_due_ns = 0;
}

static bool may_lend_cpu(uint64_t now_ns)
{
    return tls_has_pending_steps() &&
           now_ns - serve_last_established_client_ns() > REGULARS_ACTIVE_NS && tls_wants_cpu();
}

static void lend_cpu(uint64_t duration_ns)
{
    if (!worker_sleep_begin())
        return;
    tls_await_steps(MIN(duration_ns, LOAN_MAX_NS));
    worker_sleep_end();
    metric_add(&core_loans, 1);
}

/* After a turn without packets or requests. True if it gave up the CPU. */
static bool rest(struct poller *poller, uint64_t wait_ns, uint64_t now_ns)
{
    uint64_t silence_ns = now_ns - poller->worked_ns;
    if (wait_ns && (silence_ns >= idle_sleep_delay_ns(&poller->nap, now_ns) || tls_wants_cpu())) {
        wait_ns = MIN(wait_ns, time_to_deadline_ns(poller, now_ns));
        if (wait_ns) {
            if (may_lend_cpu(now_ns))
                lend_cpu(wait_ns);
            else
                take_nap(poller, wait_ns, silence_ns);
            return true;
        }
    }
    return idle_sleep_yield(&poller->nap, now_ns, silence_ns);
}

void poller_run(struct poller *poller)
{
    uint64_t now_ns = clock_monotonic_ns();
    while (!LOAD_ACQUIRE(poller->stopping)) {
        follow_settings(poller);
        bool worked = receive(poller, now_ns);
        worked |= worker_serve() > 0;
        bool more = flush(poller);
        if (poller->lane)
            lane_release(poller->lane);
        uint64_t wait_ns = worker_housekeeping(!worked);
        if (flush(poller) || more)
            wait_ns = 0;

        uint64_t start_ns = now_ns;
        now_ns = clock_monotonic_ns();
        if (worked || !wait_ns)
            metric_add(&core_busy_ns, (int64_t)(now_ns - start_ns));
        if (worked)
            poller->worked_ns = now_ns;
        else if (rest(poller, wait_ns, now_ns))
            now_ns = clock_monotonic_ns();
    }
}
