/* Defragmentation of the block heap (core/store/heap/blocks.h), which holds the timing wheels'
 * chunks and whatever items point to.
 *
 * In each pass the cores share out the shards. They walk the wheels and then the keymaps, a few
 * keys or a few parts of a collection at a time. A pass may visit all data, so it starts
 * automatically only when it would free 1/32 of the data. */
#pragma once

#include "core/base/base.h"

/* A step takes about a microsecond, and visits a few dozen keys or parts of a collection. */
struct defrag_progress {
    unsigned pass;
    bool is_running;
    bool is_long;          /* the pass turned out to need to visit every key */
    int64_t steps_planned; /* an estimate for the whole of the latest pass, which errs high */
    int64_t steps_done;    /* in the latest pass, by all cores */
};

struct defrag_progress defrag_progress(void);

/* Starts a pass, unless one is running or it would free less than `least_gain_bytes`. */
void defrag_start(int64_t least_gain_bytes);
/* Does a few microseconds of the current pass, on a core that is waiting for it. Returns false if
 * it could do nothing just now. The caller must hold no shard lock. */
bool defrag_help(void);

/* Opens the block heap. The arena must already be open. */
void defrag_open(void);
