/* A set of cores, in which each core sets its own bit and any thread may read. A zeroed struct is
 * an empty set. */
#pragma once

#include "core/runtime/core.h"

struct core_set {
    uint64_t words[CORES_MAX / 64];
};

static inline void core_set_join(struct core_set *set, bool is_member)
{
    uint64_t *word = &set->words[core_index() / 64], bit = 1ULL << core_index() % 64;
    if (is_member)
        __atomic_fetch_or(word, bit, __ATOMIC_SEQ_CST);
    else
        __atomic_fetch_and(word, ~bit, __ATOMIC_SEQ_CST);
}

/* Adds the members of a shared set to a private one. */
static inline void core_set_merge(struct core_set *into, const struct core_set *shared)
{
    for (size_t i = 0; i < ARRAY_COUNT(into->words); i++)
        into->words[i] |= LOAD_ACQUIRE(shared->words[i]);
}

/* Removes one member from a private set. Returns false if the set is empty. */
static inline bool core_set_take(struct core_set *set, unsigned *core)
{
    for (unsigned i = 0; i < ARRAY_COUNT(set->words); i++) {
        if (set->words[i]) {
            *core = i * 64 + (unsigned)__builtin_ctzll(set->words[i]);
            set->words[i] &= set->words[i] - 1;
            return true;
        }
    }
    return false;
}
