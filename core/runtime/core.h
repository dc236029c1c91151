/* What each polling core knows of itself: its number, the time and its random numbers. */
#pragma once

#include "core/base/random.h"

#define NOT_A_CORE UINT32_MAX

struct core {
    unsigned index; /* NOT_A_CORE on any other thread; read it with core_index */
    /* As of the last core_read_clocks. Deadlines of keys follow the wall clock, and all timeouts
     * the monotonic one. */
    uint64_t now_ns;
    int64_t unix_us, unix_ms;
    struct random random;
};

extern _Thread_local struct core this_core;
extern unsigned core_count;

/* Whether the calling thread is a polling core. */
static inline bool on_core(void)
{
    return this_core.index != NOT_A_CORE;
}

/* Only a polling core may ask. */
static inline unsigned core_index(void)
{
    DEBUG_ASSERT(on_core());
    return this_core.index;
}

void core_read_clocks(void);
/* The last reading of any core. Keys that died before it may be gone already. */
int64_t core_latest_unix_ms(void);

/* From any thread, after leaving work for that core: ends its nap, if it is taking one. */
void core_wake(unsigned core);
/* A core says that it naps before its last look for work. */
void core_set_sleeping(bool is_sleeping);
