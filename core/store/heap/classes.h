/* The size classes of the slab allocator. This header is internal to core/store/heap.
 *
 * Most classes fill one page as completely as possible. Blocks also have jemalloc's size classes,
 * so that no collection is rounded up more than in Redis. The larger of those would waste much of a
 * single page, so their slab is a run of three, five or seven pages. */
#pragma once

#include "core/store/heap/arena.h"
#include "core/store/heap/heap.h"

enum { CLASS_SIZE_MAX = ARENA_PAGE_BYTES / 2, CLASSES_MAX = 96 };

extern unsigned class_count;
extern uint16_t class_sizes[CLASSES_MAX];
extern uint8_t class_pages[CLASSES_MAX];
extern uint8_t item_class_by_size[CLASS_SIZE_MAX / HEAP_ALIGNMENT + 1];
extern uint8_t block_class_by_size[CLASS_SIZE_MAX / HEAP_ALIGNMENT + 1];

/* An item's class always has slabs of one page. */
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
