/* The block heap: where memory_alloc puts MEMORY_DATA of up to half a page. That is the parts
 * of collections, the shorter of the strings that are not inline, and the wheels' chunks.
 *
 * It shares the arena with the items, so a page that either frees serves the other. Any thread may
 * allocate and free: each core's pool has a lock, and a core keeps a few blocks of each size at
 * hand.
 *
 * A block does not know what points at it. So it is compacted in rounds
 * (core/store/keyspace/defrag.h): the emptiest pages are set to drain, every value is asked to move
 * its parts out of those, and any page that is left is taken back into use.
 *
 * Under AddressSanitizer blocks come from its own allocator, and all of them count as draining. */
#pragma once

#include "core/base/base.h"

/* While the arena is open. Any thread may call `slots_freed`, when a page has become emptier. */
void blocks_open(void (*slots_freed)(void));
void blocks_close(void);
/* Frees the blocks that this thread has at hand, and says whether it is to keep any from now on. */
void blocks_reset_cache(bool keeps_some);

/* From any thread. */
int64_t blocks_bytes_on_core(unsigned core);
int64_t blocks_free_slot_bytes(void);
/* Of the pages that a round would free. */
int64_t blocks_bytes_to_gain(void);

/* The first and the last stage of a round, for one thread at a time. Each call does some
 * microseconds of it, adds the pages that it has dealt with to `*count`, and is true at the end. */
bool blocks_drain_some(size_t *count);
bool blocks_restore_some(size_t *count);

/* From any thread: how many of the round's pages have yet to empty. */
size_t blocks_pages_draining(void);

/* Whether a round may ever move this MEMORY_DATA block. Keys do not share such a one. */
bool blocks_may_move(const void *block);

/* During a round, for any MEMORY_DATA block or NULL. None reads a block that is to stay. */
bool blocks_is_draining(const void *block);
/* A copy that is to take the block's place, after which the caller frees that. NULL if it stays. */
MUST_CHECK void *blocks_successor(const void *block);
/* Both at once: returns where the block now is. */
MUST_CHECK void *blocks_move(void *block);
