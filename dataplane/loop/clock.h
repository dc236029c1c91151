/* The system's clocks. */
#pragma once

#include <time.h>

#include "core/base/base.h"

static inline uint64_t clock_read_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_monotonic_ns(void)
{
    return clock_read_ns(CLOCK_MONOTONIC);
}

static inline int64_t clock_unix_us(void)
{
    return (int64_t)(clock_read_ns(CLOCK_REALTIME) / NS_PER_US);
}
