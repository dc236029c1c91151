/* A sweep over a keymap for eviction, which removes what it finds. It must not simply go in hash
 * order: the part of a segment behind it would be empty, and the part ahead too crowded to search.
 *
 * So one cycle makes several passes over the table, and each pass takes only the items with certain
 * low bits in their tags. A cycle returns each item once, unless the table is resized meanwhile. */
#pragma once

#include "core/store/keyspace/keymap.h"

enum { KEYMAP_SWEEP_PASSES = 16, KEYMAP_SWEEP_ITEMS_MAX = 64 };

/* Advances `*position` towards `until` by a bounded number of buckets, stores the items that it
 * passes, and returns their number. Positions only increase, by KEYMAP_END for each pass, and may
 * wrap around. `passes` is the number of passes in a cycle: a power of two up to
 * KEYMAP_SWEEP_PASSES. The caller holds the shard's lock. */
size_t keymap_sweep(const struct keymap *table, unsigned passes, uint64_t *position, uint64_t until,
                    struct item *items[static KEYMAP_SWEEP_ITEMS_MAX]);
