#include "core/runtime/core.h"

#include "core/runtime/host.h"

struct host host;
bool host_connects_with_tls;
_Thread_local struct core this_core = {.index = NOT_A_CORE};
unsigned core_count;

static struct {
    bool is_sleeping;
} CACHE_ALIGNED cores[CORES_MAX];

static struct {
    int64_t unix_ms;
} CACHE_ALIGNED latest;

/* A reading replaces only one that was published before it was taken, so the latest time goes back
 * only if the wall clock does. */
void core_read_clocks(void)
{
    this_core.now_ns = host.monotonic_ns();
    int64_t published_ms = LOAD_ACQUIRE(latest.unix_ms);
    do {
        this_core.unix_us = host.unix_us();
        this_core.unix_ms = this_core.unix_us / 1000;
    } while (unlikely(this_core.unix_ms != published_ms) &&
             !__atomic_compare_exchange_n(&latest.unix_ms, &published_ms, this_core.unix_ms, false,
                                          __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE));
}

int64_t core_latest_unix_ms(void)
{
    return LOAD_RELAXED(latest.unix_ms);
}

/* The fences here and in core_set_sleeping ensure that either the waker sees that the core is
 * asleep, or the core sees the work. */
void core_wake(unsigned core)
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (LOAD_RELAXED(cores[core].is_sleeping) &&
        __atomic_exchange_n(&cores[core].is_sleeping, false, __ATOMIC_RELAXED))
        host.wake(core);
}

void core_set_sleeping(bool is_sleeping)
{
    STORE_RELAXED(cores[core_index()].is_sleeping, is_sleeping);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}
