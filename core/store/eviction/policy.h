/* The eight eviction policies of Redis. The LRU and LFU names select the same algorithm
 * (core/store/eviction/usage.h). */
#pragma once

#include "core/base/base.h"

enum policy {
    POLICY_VOLATILE_LRU,
    POLICY_VOLATILE_LFU,
    POLICY_VOLATILE_RANDOM,
    POLICY_VOLATILE_TTL,
    POLICY_ALL_LRU,
    POLICY_ALL_LFU,
    POLICY_ALL_RANDOM,
    POLICY_NONE,
};

extern int64_t eviction_policy;
extern const char *const policy_names[];

static inline enum policy policy_now(void)
{
    return (enum policy)LOAD_RELAXED(eviction_policy);
}

static inline bool policy_is_volatile(enum policy policy)
{
    return policy <= POLICY_VOLATILE_TTL;
}

static inline bool policy_tracks_usage(enum policy policy)
{
    return 1U << policy & (1U << POLICY_VOLATILE_LRU | 1U << POLICY_VOLATILE_LFU |
                           1U << POLICY_ALL_LRU | 1U << POLICY_ALL_LFU);
}
