/* Compaction for the wheels and for what items point at: the rounds of core/store/heap/blocks.h.
 *
 * The cores share out the shards. They walk the wheels, and then the tables, a few keys or parts of
 * a collection at a time. A round starts by itself when it would free a 32nd of the data, since it
 * may look at all of that. */
#pragma once

#include "core/base/base.h"

struct defrag_progress {
    unsigned round;
    unsigned walks_left, tables_left; /* 0 between rounds */
    bool is_long;                     /* it has turned out to need a look at every key */
};

struct defrag_progress defrag_progress(void);

/* Starts a round, unless one is on, or it would free less than that. */
void defrag_start(int64_t least_gain_bytes);
/* For a core that waits for the round, with no lock held: does some microseconds of it. */
void defrag_help(void);

/* Opens the block heap, once the arena is open. */
void defrag_open(void);
