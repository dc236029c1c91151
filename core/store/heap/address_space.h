/* Fits the arena into the process's limits on address space and data size (`ulimit -v` and
 * `ulimit -d`). The arena is reserved once, and jemalloc needs what is left for large values and
 * buffers. */
#pragma once

#include "core/base/buffer.h"

/* Chooses the size of the arena for this maxmemory, which may be 0. Returns false, and sets
 * `error`, if the limits cannot hold that much. */
MUST_CHECK bool address_space_plan(int64_t maxmemory, size_t *arena_bytes, struct buffer *error);
/* Returns false, and sets `error`, if the plan has no room for this maxmemory. Before there is a
 * plan, it accepts any. */
MUST_CHECK bool address_space_check(int64_t maxmemory, struct buffer *error);
