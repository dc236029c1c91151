#include "core/worker/core.h"

#include "core/server/host.h"

struct host host;
_Thread_local struct core this_core;
unsigned core_count;

static struct {
    bool napping;
} CACHE_ALIGNED cores[CORES_MAX];

void core_read_clocks(void)
{
    this_core.now_ns = host.monotonic_ns();
    this_core.unix_us = host.unix_us();
    this_core.unix_ms = this_core.unix_us / 1000;
}

/* The two fences ensure that the waker sees the nap, or the napper the work. */
void core_wake(unsigned core)
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (LOAD_RELAXED(cores[core].napping) &&
        __atomic_exchange_n(&cores[core].napping, false, __ATOMIC_RELAXED))
        host.wake(core);
}

void core_set_napping(bool napping)
{
    STORE_RELAXED(cores[this_core.index].napping, napping);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}
