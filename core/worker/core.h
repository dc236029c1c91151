/* What each polling core knows of itself: its number, the time and its random numbers. */
#pragma once

#include "core/base/random.h"

struct core {
    unsigned index;
    /* As of the last core_read_clocks. Deadlines of keys follow the wall clock, and all timeouts
     * the monotonic one. */
    uint64_t now_ns;
    int64_t unix_us, unix_ms;
    struct random random;
};

extern _Thread_local struct core this_core;
extern unsigned core_count;

void core_read_clocks(void);
/* The last reading of any core. Keys that died before it may be gone already. */
int64_t core_latest_unix_ms(void);

/* From any thread, after leaving work for that core: ends its nap, if it is taking one. */
void core_wake(unsigned core);
/* A core says that it naps before its last look for work. */
void core_set_napping(bool napping);
