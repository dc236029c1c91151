/* Measures and limits what jemalloc holds beyond the blocks in use. The values that it stores
 * occupy whole pages, so they cause no fragmentation, but a freed page stays resident for about a
 * second. Any thread may call these functions. All results are 0 under a sanitizer, whose allocator
 * replaces jemalloc. */
#pragma once

#include "core/base/base.h"

/* Returns an upper bound on the bytes that are free but resident: the last measurement, plus all
 * that has been freed since. */
int64_t allocator_spare_bytes(void);
/* Returns the size of jemalloc's metadata at the last measurement. */
int64_t allocator_metadata_bytes(void);
/* Returns jemalloc's version, or NULL under a sanitizer. */
const char *allocator_version(void);
/* Refreshes the measurements, which takes some tens of microseconds. It does nothing if little has
 * been freed since the last time. */
void allocator_measure(void);
/* Asks a background thread to return all spare pages to the system, which can take too long for a
 * polling core. */
void allocator_release_soon(void);
