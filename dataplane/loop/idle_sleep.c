#include "dataplane/loop/idle_sleep.h"

#include <sched.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/runtime/stats/metric.h"
#include "dataplane/loop/clock.h"

#define PATIENCE_NS (2 * NS_PER_MS)
#define SLOW_YIELD_NS NS_PER_MS
#define SLOW_YIELDS_APART_NS (10 * NS_PER_MS)
#define CROWDED_SPIN_NS (50 * NS_PER_US)
#define WINDOW_NS (100 * NS_PER_MS)
#define CROWDED_FOR_NS NS_PER_S
#define NAP_MAX_NS NS_PER_S

/* A core that never naps stays INTERRUPTED, so that waking it is only a read. */
enum { AWAKE, NAPPING, INTERRUPTED };

METRIC(core_naps, "dataplane", METRIC_COUNTER, "Times that an idle core went to sleep.")
METRIC(core_crowded_spells, "dataplane", METRIC_COUNTER,
       "Times that a core found another thread busy on its CPU.")

bool idle_sleep_create(struct idle_sleep *nap, bool shares_cpu)
{
    *nap = (struct idle_sleep){.alarm = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC),
                               .shares_cpu = shares_cpu};
    return nap->alarm >= 0;
}

void idle_sleep_destroy(struct idle_sleep *nap)
{
    close(nap->alarm);
}

void idle_sleep_interrupt(struct idle_sleep *nap)
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST); /* the caller's news comes before the look */
    if (LOAD_RELAXED(nap->state) != INTERRUPTED &&
        __atomic_exchange_n(&nap->state, INTERRUPTED, __ATOMIC_SEQ_CST) == NAPPING)
        eventfd_write(nap->alarm, 1);
}

static void note_crowded(struct idle_sleep *nap, uint64_t now_ns)
{
    nap->crowded_until_ns = now_ns + CROWDED_FOR_NS;
    metric_add(&core_crowded_spells, 1);
}

static void judge_window(struct idle_sleep *nap, uint64_t now_ns)
{
    uint64_t cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    uint64_t awake_ns = now_ns - nap->window_start_ns - nap->window_napped_ns;
    if (nap->window_start_ns && awake_ns > WINDOW_NS / 2 &&
        cpu_ns - nap->window_cpu_ns < awake_ns * 2 / 3)
        note_crowded(nap, now_ns);
    nap->window_start_ns = now_ns;
    nap->window_cpu_ns = cpu_ns;
    nap->window_napped_ns = 0;
}

uint64_t idle_sleep_delay_ns(struct idle_sleep *nap, uint64_t now_ns)
{
    if (unlikely(now_ns - nap->window_start_ns >= WINDOW_NS) && !nap->shares_cpu)
        judge_window(nap, now_ns);
    return now_ns < nap->crowded_until_ns ? 0 : PATIENCE_NS;
}

bool idle_sleep_yield(struct idle_sleep *nap, uint64_t now_ns, uint64_t silence_ns)
{
    if (!nap->shares_cpu || (now_ns < nap->crowded_until_ns && silence_ns < CROWDED_SPIN_NS))
        return false;
    sched_yield();
    uint64_t back_ns = clock_monotonic_ns();
    /* Once may be chance. */
    bool slow = back_ns - now_ns > SLOW_YIELD_NS;
    if (slow && back_ns - nap->slow_yield_ns < SLOW_YIELDS_APART_NS)
        note_crowded(nap, back_ns);
    if (slow)
        nap->slow_yield_ns = back_ns;
    return true;
}

static void sleep_on(struct idle_sleep *nap, struct pollfd *watched, unsigned count,
                     uint64_t duration_ns)
{
    duration_ns = MIN(duration_ns, NAP_MAX_NS);
    struct timespec limit = {(time_t)(duration_ns / NS_PER_S), (long)(duration_ns % NS_PER_S)};
    watched[count] = (struct pollfd){.fd = nap->alarm, .events = POLLIN};
    uint64_t start_ns = clock_monotonic_ns();
    ppoll(watched, count + 1, &limit, NULL);
    nap->window_napped_ns += clock_monotonic_ns() - start_ns;
    metric_add(&core_naps, 1);
    if (watched[count].revents)
        eventfd_read(nap->alarm, &(eventfd_t){0});
    /* A device's socket reports that its link went down until the error is read. */
    for (unsigned i = 0; i < count; i++)
        if (watched[i].revents & POLLERR)
            getsockopt(watched[i].fd, SOL_SOCKET, SO_ERROR, &(int){0}, &(socklen_t){sizeof(int)});
}

void idle_sleep_wait(struct idle_sleep *nap, struct pollfd *watched, unsigned count,
                     uint64_t duration_ns)
{
    if (__atomic_exchange_n(&nap->state, NAPPING, __ATOMIC_SEQ_CST) != INTERRUPTED)
        sleep_on(nap, watched, count, duration_ns);
    __atomic_exchange_n(&nap->state, AWAKE, __ATOMIC_SEQ_CST);
}
