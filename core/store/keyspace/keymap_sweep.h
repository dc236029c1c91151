/* A walk for those who remove what they find, and so must not go in the order of the hashes: the
 * part of a segment behind them would be empty, and the part ahead too crowded to search.
 *
 * A lap passes over the table several times, and each pass takes only the items with certain low
 * bits in their tags. It meets each item once, unless the table is resized meanwhile. */
#pragma once

#include "core/store/keyspace/keymap.h"

enum { KEYMAP_SWEEP_PASSES = 16, KEYMAP_SWEEP_ITEMS_MAX = 32 };
#define KEYMAP_LAP (KEYMAP_SWEEP_PASSES * KEYMAP_END)

/* Under the lock. Moves `*angle` towards `until`, by a bounded number of buckets, and returns how
 * many items it has met. Angles only rise, by KEYMAP_LAP a lap, and may wrap. */
size_t keymap_sweep(const struct keymap *table, uint64_t *angle, uint64_t until,
                    struct item *items[static KEYMAP_SWEEP_ITEMS_MAX]);
