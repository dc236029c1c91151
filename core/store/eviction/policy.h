/* The eviction policies of Redis. */
#pragma once

#include "core/base/base.h"

enum policy {
    POLICY_VOLATILE_LRU,
    POLICY_VOLATILE_LFU,
    POLICY_VOLATILE_RANDOM,
    POLICY_VOLATILE_TTL,
    POLICY_VOLATILE_LRM,
    POLICY_ALL_LRU,
    POLICY_ALL_LFU,
    POLICY_ALL_RANDOM,
    POLICY_ALL_LRM,
    POLICY_NONE,
};

/* Sets of policies, for policy_is. */
enum {
    POLICIES_LRU = 1 << POLICY_VOLATILE_LRU | 1 << POLICY_ALL_LRU,
    POLICIES_LFU = 1 << POLICY_VOLATILE_LFU | 1 << POLICY_ALL_LFU,
    POLICIES_LRM = 1 << POLICY_VOLATILE_LRM | 1 << POLICY_ALL_LRM,
    POLICIES_BY_RECENCY = POLICIES_LRU | POLICIES_LRM,
};

extern int64_t eviction_policy;
extern const char *const policy_names[];

static inline enum policy policy_now(void)
{
    return (enum policy)LOAD_RELAXED(eviction_policy);
}

static inline bool policy_is(enum policy policy, unsigned set)
{
    return 1U << policy & set;
}

static inline bool policy_is_volatile(enum policy policy)
{
    return policy < POLICY_ALL_LRU;
}
