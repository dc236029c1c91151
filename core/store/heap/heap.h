/* The item heap: slots of fixed sizes in the arena's pages.
 *
 * A core allocates from pages of its own, and only it frees in them; core/store/heap/retire.h
 * carries a slot home. Slots are movable, so a sparse page can be drained (core/store/heap/pool.h).
 * The heap does not count memory; its callers count heap_slot_size. */
#pragma once

#include "core/base/base.h"

enum { HEAP_SLOT_MAX = 4096, HEAP_ALIGNMENT = 8 };

/* Opens the arena too; on failure errno says why. A core calls `slots_freed` whenever one of its
 * pages has become noticeably emptier. */
MUST_CHECK bool heap_open(size_t bytes, void (*slots_freed)(void));
void heap_close(void);

size_t heap_slot_size(size_t size);
MUST_CHECK void *heap_alloc(size_t size);
unsigned heap_owner(const void *slot);
/* Slots of this core's pages. Neighbours that share a page cost least. */
void heap_free_all(void *const *slots, size_t count);

/* From any thread: the free slots within pages that are in use. */
int64_t heap_free_slot_bytes(void);
/* The ends of pages, of blocks too, that are too short for a slot. */
int64_t heap_tail_bytes(void);
/* The slots in use in one core's pages. */
int64_t heap_bytes_on_core(unsigned core);

/* Picks this core's emptiest page among sizes with enough holes, or with any page to gain if
 * `thorough`. Nothing more is allocated from it, so it goes back to the arena when its last slot is
 * freed. Returns its slots that are in use: none if no page is worth draining. */
enum { HEAP_PAGE_SLOTS_MAX = 2048 };
size_t heap_drain_page(bool thorough, void *slots[static HEAP_PAGE_SLOTS_MAX]);
/* For a slot of the page last picked. */
bool heap_is_still_draining(const void *slot);
