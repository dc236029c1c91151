/* maxmemory: making room for writes. */
#pragma once

#include "core/base/base.h"

#define OVER_MAXMEMORY_ERROR "OOM command not allowed when used memory > 'maxmemory'."

enum room {
    ROOM_MADE,
    ROOM_COMING, /* ask again in a later turn */
    ROOM_NONE,
};

/* Before a write of about that size, with no lock held. Takes some microseconds at most.
 * `freed_bytes` starts at 0, and carries the write's progress from turn to turn. */
enum room eviction_make_room(size_t bytes, int64_t *freed_bytes);
/* The same before a write that is never refused. A value that shrinks moves to a smaller block, and
 * may take a new page for it. */
enum room eviction_pace_removal(void);

/* Whether that much more fits, at once or after evicting. Locks may be held. */
bool eviction_could_fit(size_t bytes);

/* 0 for none. */
int64_t eviction_limit_bytes(void);
