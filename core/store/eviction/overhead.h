/* Keeps the memory that the process holds for keys, beyond what they use, within a fixed allowance.
 * There are three kinds of overhead:
 *
 *     waste      free slots, and frees awaiting a grace period   writers wait for compaction
 *     spare      free pages that are still resident              writers wait for their release
 *     metadata   the allocators' own, which grows with the data  subtracted from maxmemory
 *
 * The part of maxmemory that the keys do not use may also be waste or spare. */
#pragma once

#include "core/base/base.h"

/* Returns whether a write of about `bytes` must wait. If so, this call has done a few microseconds
 * of the work that the write waits for. The caller must hold no shard lock. */
bool overhead_must_wait(size_t bytes);

/* Returns how far the keys must stay below maxmemory. It is 0 up to a few hundred megabytes of
 * data. */
int64_t overhead_withheld_bytes(void);
/* Releases the reserve, which is the part of the withheld bytes that only saves writers from
 * waiting. Returns false if there was no reserve. */
bool overhead_give_up_reserve(void);
void overhead_note_new_limit(void);
