/* The state of each polling core: its number, its cached clock readings and its random numbers. */
#pragma once

#include "core/base/random.h"

#define NOT_A_CORE UINT32_MAX

struct core {
    unsigned index; /* NOT_A_CORE on any other thread; read it with core_index */
    /* The times of the last core_read_clocks. Key deadlines follow the wall clock, and all timeouts
     * follow the monotonic clock. */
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

/* Returns the calling core's number. Only a polling core may call it. */
static inline unsigned core_index(void)
{
    DEBUG_ASSERT(on_core());
    return this_core.index;
}

void core_read_clocks(void);
/* Returns the latest wall-clock reading of any core. Keys that expired before it may be gone. */
int64_t core_latest_unix_ms(void);

/* Ends the core's idle sleep, if it is asleep. Any thread may call it, after leaving work for that
 * core. */
void core_wake(unsigned core);
/* A core sets this before its last check for work, and clears it when it wakes. */
void core_set_sleeping(bool is_sleeping);
