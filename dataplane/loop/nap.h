/* When a core with nothing to do stops polling, and how it is woken.
 *
 * A core polls on for a while after its last packet, so that any steady load never meets a
 * sleeping one. Cores that share a CPU yield it to each other meanwhile. But beside a thread that
 * keeps the CPU, polling and yielding both lose whole time slices, while a thread that wakes runs
 * at once. So a core that finds its CPU crowded naps as soon as it is idle, for the next second. */
#pragma once

#include <poll.h>

#include "core/base/base.h"

struct nap {
    int alarm;       /* an eventfd */
    bool shares_cpu; /* with another core */
    uint64_t crowded_until_ns, slow_yield_ns;
    uint64_t window_start_ns, window_cpu_ns, window_napped_ns;
    CACHE_ALIGNED int state; /* the only field that other threads write */
};

MUST_CHECK bool nap_create(struct nap *nap, bool shares_cpu);
void nap_destroy(struct nap *nap);

/* From any thread: ends the nap, or the next one. */
void nap_interrupt(struct nap *nap);

/* How long to go on polling after the last work. */
uint64_t nap_patience_ns(struct nap *nap, uint64_t now_ns);
/* After an empty turn that no nap follows: lets any other core on this CPU run, which may hold
 * what this one waits for. True if it did. */
bool nap_yield(struct nap *nap, uint64_t now_ns, uint64_t silence_ns);
/* Sleeps until one of `watched` is readable. It has room for one more. */
void nap_take(struct nap *nap, struct pollfd *watched, unsigned count, uint64_t duration_ns);
