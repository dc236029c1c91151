/* What jemalloc holds beyond the blocks that are in use. The values there have whole pages, so they
 * leave no holes; but a freed page stays resident for about a second. Any thread may call these.
 * All are 0 under a sanitizer, whose allocator takes jemalloc's place. */
#pragma once

#include "core/base/base.h"

/* At most so much is free and resident: what was last measured, and all that has been freed since.
 */
int64_t allocator_spare_bytes(void);
/* Its own records, as last measured. */
int64_t allocator_record_bytes(void);
/* Takes some tens of microseconds. Does nothing if little has been freed since the last time. */
void allocator_measure(void);
/* Has a helper thread give all spare pages back, which can take too long for a core. */
void allocator_release_soon(void);
