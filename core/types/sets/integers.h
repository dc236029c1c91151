/* The intset, which is the smallest form of a set: a sorted array of integers, all as wide as the
 * widest that it has held. */
#pragma once

#include "core/base/base.h"

struct integer_set {
    uint32_t width_shift; /* 1, 2 or 3: an element takes 1 << width_shift bytes */
    uint32_t count;
    char elements[];
};

/* These return NULL if memory has run out. Free them with memory_free, as MEMORY_DATA. */
MUST_CHECK struct integer_set *integer_set_new(void);
MUST_CHECK struct integer_set *integer_set_copy(const struct integer_set *set);

int64_t integer_set_at(const struct integer_set *set, size_t index);
/* Sets `index` to where the value is, or would go. */
bool integer_set_find(const struct integer_set *set, int64_t value, size_t *index);

/* Both functions return the set, which may have moved. A failed insertion returns NULL and changes
 * nothing. */
MUST_CHECK struct integer_set *integer_set_insert(struct integer_set *set, size_t index,
                                                  int64_t value);
MUST_CHECK struct integer_set *integer_set_delete(struct integer_set *set, size_t index);

/* Which members of two sets to keep. */
enum { KEEP_FIRST_ONLY = 1 << 0, KEEP_SECOND_ONLY = 1 << 1, KEEP_COMMON = 1 << 2 };

/* Returns a new set, or NULL if memory has run out. */
MUST_CHECK struct integer_set *integer_set_merge(const struct integer_set *first,
                                                 const struct integer_set *second, unsigned keep);
