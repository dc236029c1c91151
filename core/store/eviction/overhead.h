/* What the process holds for keys beyond what they use, and keeping that within a fixed allowance.
 *
 *     waste      holes in pages, and what awaits a grace period   writers wait for compaction
 *     spare      free pages that are still resident               writers wait for their release
 *     records    the allocators' own, which grow with the data    taken off maxmemory
 *
 * Whatever the keys leave of maxmemory may be waste or spare too. */
#pragma once

#include "core/base/base.h"

/* Before a write of about that size, with no lock held. If it is true, it has done some
 * microseconds of the work that the write waits for. */
bool overhead_must_wait(size_t bytes);

/* By how much keys must stay below maxmemory. 0 up to a few hundred megabytes. */
int64_t overhead_withheld_bytes(void);
/* Gives up the part of that which only spares writers a wait. False if there is none. */
bool overhead_give_up_reserve(void);
void overhead_note_new_limit(void);
