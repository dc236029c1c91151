/* Defragmentation of the block heap (core/store/heap/blocks.h), which holds the timing wheels'
 * chunks and whatever items point to.
 *
 * In each pass the cores share out the shards. They walk the wheels and then the keymaps, a few
 * keys or a few parts of a collection at a time. A pass may visit all data, so it starts
 * automatically only when it would free 1/32 of the data. */
#pragma once

#include "core/base/base.h"

struct defrag_progress {
    unsigned pass;
    unsigned walks_left, tables_left; /* both are 0 between passes */
    bool is_long;                     /* the pass turned out to need to visit every key */
};

struct defrag_progress defrag_progress(void);

/* Starts a pass, unless one is running or it would free less than `least_gain_bytes`. */
void defrag_start(int64_t least_gain_bytes);
/* Does a few microseconds of the current pass, on a core that is waiting for it. The caller must
 * hold no shard lock. */
void defrag_help(void);

/* Opens the block heap. The arena must already be open. */
void defrag_open(void);
