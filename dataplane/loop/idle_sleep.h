/* When a core with nothing to do stops polling, and how it is woken.
 *
 * A core polls on for a while after its last packet, so that any steady load never meets a
 * sleeping one. Cores that share a CPU yield it to each other meanwhile. But beside a thread that
 * keeps the CPU, polling and yielding both lose whole time slices, while a thread that wakes runs
 * at once. So a core that finds its CPU crowded naps as soon as it is idle, for the next second. */
#pragma once

#include <poll.h>

#include "core/base/base.h"

struct idle_sleep {
    int alarm;       /* an eventfd */
    bool shares_cpu; /* with another core */
    uint64_t crowded_until_ns, slow_yield_ns;
    uint64_t window_start_ns, window_cpu_ns, window_napped_ns;
    CACHE_ALIGNED int state; /* the only field that other threads write */
};

MUST_CHECK bool idle_sleep_create(struct idle_sleep *nap, bool shares_cpu);
void idle_sleep_destroy(struct idle_sleep *nap);

/* From any thread: ends the nap, or the next one. */
void idle_sleep_interrupt(struct idle_sleep *nap);

/* How long to go on polling after the last work. */
uint64_t idle_sleep_delay_ns(struct idle_sleep *nap, uint64_t now_ns);
/* After an empty turn that no nap follows: lets any other core on this CPU run, which may hold
 * what this one waits for. True if it did. */
bool idle_sleep_yield(struct idle_sleep *nap, uint64_t now_ns, uint64_t silence_ns);
/* Sleeps until one of `watched` is readable. It has room for one more. */
void idle_sleep_wait(struct idle_sleep *nap, struct pollfd *watched, unsigned count,
                     uint64_t duration_ns);
