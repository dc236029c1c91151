/* The sizes of slots, for core/store/heap only.
 *
 * Most classes fill one page as nearly as they can. Blocks have further ones, which are jemalloc's
 * sizes, so that no collection is rounded up more than Redis rounds it. The larger of those would
 * leave much of a page over, and fill a run of three, five or seven pages instead. */
#pragma once

#include "core/store/heap/arena.h"
#include "core/store/heap/heap.h"

enum { CLASS_SIZE_MAX = ARENA_PAGE_BYTES / 2, CLASSES_MAX = 96 };

extern unsigned class_count;
extern uint16_t class_sizes[CLASSES_MAX];
extern uint8_t class_pages[CLASSES_MAX];
extern uint8_t item_class_by_size[CLASS_SIZE_MAX / HEAP_ALIGNMENT + 1];
extern uint8_t block_class_by_size[CLASS_SIZE_MAX / HEAP_ALIGNMENT + 1];

/* Always a class of one page. */
static inline unsigned class_of_item(size_t size)
{
    return item_class_by_size[(size + HEAP_ALIGNMENT - 1) / HEAP_ALIGNMENT];
}

static inline unsigned class_of_block(size_t size)
{
    return block_class_by_size[(size + HEAP_ALIGNMENT - 1) / HEAP_ALIGNMENT];
}

static inline size_t class_run_bytes(unsigned size_class)
{
    return (size_t)class_pages[size_class] * ARENA_PAGE_BYTES;
}
