/* When a core with nothing to do stops polling, and how it is woken.
 *
 * A core polls on for a while after its last packet, so that any steady load never meets a
 * sleeping one. That is only worth it on a CPU of its own. A core that shares its CPU, by the
 * settings or because the system keeps taking it away, naps almost at once: the scheduler favours
 * a thread that wakes over one that spins, and the others need the time. */
#pragma once

#include <poll.h>

#include "core/base/base.h"

struct nap {
    int alarm;       /* an eventfd */
    bool shares_cpu; /* with another core */
    uint64_t crowded_until_ns;
    uint64_t window_start_ns, window_cpu_ns, window_napped_ns;
    CACHE_ALIGNED int state; /* the only field that other threads write */
};

MUST_CHECK bool nap_create(struct nap *nap, bool shares_cpu);
void nap_destroy(struct nap *nap);

/* From any thread: ends the nap, or the next one. */
void nap_interrupt(struct nap *nap);

/* How long to go on polling after the last work. */
uint64_t nap_patience_ns(struct nap *nap, uint64_t now_ns);
/* Sleeps until one of `watched` is readable. It has room for one more. */
void nap_take(struct nap *nap, struct pollfd *watched, unsigned count, uint64_t duration_ns);
