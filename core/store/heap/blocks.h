/* The block heap serves memory_alloc for MEMORY_DATA of up to half a page: the parts of
 * collections, the shorter of the strings that are not inline, and the timing wheels' chunks.
 *
 * It shares the arena with the item heap, so a page that one frees can serve the other. Any thread
 * may allocate and free. Each core's pool has a lock, and each core caches a few free blocks of
 * each size.
 *
 * A block does not know what points to it, so the heap is defragmented in passes
 * (core/store/keyspace/defrag.h). A pass marks the emptiest pages as draining, asks every value to
 * move its parts out of them, and puts any page that is not empty by then back into use.
 *
 * Under AddressSanitizer, blocks come from the sanitizer's allocator, and all count as draining. */
#pragma once

#include "core/base/base.h"

/* Opens the block heap. The arena must be open. `slots_freed` is called, on any thread, when a page
 * has become emptier. */
void blocks_open(void (*slots_freed)(void));
void blocks_close(void);
/* Frees this thread's cached blocks. `keeps_some` sets whether it caches any from now on. */
void blocks_reset_cache(bool keeps_some);

/* Any thread may read these statistics. */
int64_t blocks_bytes_on_core(unsigned core);
int64_t blocks_free_slot_bytes(void);
/* Returns an estimate of the number of blocks in use. */
size_t blocks_used_slots(void);
/* Returns the bytes of the pages that a pass would free. */
int64_t blocks_bytes_to_gain(void);

/* The first and last stage of a pass. Only one thread at a time may call them. Each call does a few
 * microseconds of work, adds the number of pages handled to `*count`, and returns true when the
 * stage is finished. */
bool blocks_drain_some(size_t *count);
bool blocks_restore_some(size_t *count);

/* Returns the number of draining pages that are not empty yet. Any thread may call this. */
size_t blocks_pages_draining(void);

/* Returns false if no block of up to `size` bytes has to move in the current pass. */
bool blocks_may_be_draining(size_t size);

/* Returns whether a pass may ever move this MEMORY_DATA block. Keys must not share such a block. */
bool blocks_may_move(const void *block);

/* The remaining functions are used during a pass, and accept any MEMORY_DATA block or NULL. None of
 * them reads a block that does not have to move. */
bool blocks_is_draining(const void *block);
/* Returns a copy that is to replace the block, or NULL if the block stays. The caller then frees
 * the original. */
MUST_CHECK void *blocks_copy_if_draining(const void *block);
/* Copies and frees the block if it has to move, and returns its current address. */
MUST_CHECK void *blocks_move(void *block);
