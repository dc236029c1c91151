#include "core/store/heap/classes.h"

#include <string.h>

enum {
    SIZE_MIN = ARENA_PAGE_BYTES / HEAP_PAGE_SLOTS_MAX,
    GROWTH = 16,            /* each class is 1/16 larger than the one before */
    STEPS_PER_DOUBLING = 4, /* as in jemalloc's size classes */
    /* Up to this size, a page's unused tail is only a few bytes for each slot. */
    ONE_PAGE_SIZE_MAX = 1024,
};

unsigned class_count;
uint16_t class_sizes[CLASSES_MAX];
uint8_t class_pages[CLASSES_MAX];
uint8_t item_class_by_size[CLASS_SIZE_MAX / HEAP_ALIGNMENT + 1];
uint8_t block_class_by_size[CLASS_SIZE_MAX / HEAP_ALIGNMENT + 1];

static uint8_t add_class(size_t size, size_t pages)
{
    assert(class_count < CLASSES_MAX && pages <= ARENA_RUN_PAGES_MAX);
    class_sizes[class_count] = (uint16_t)size;
    class_pages[class_count] = (uint8_t)pages;
    return (uint8_t)class_count++;
}

/* Each size is rounded up to the largest that gives the same number of slots in a page. */
static void add_common_classes(void)
{
    size_t units = 0;
    for (size_t size = SIZE_MIN; units < ARRAY_COUNT(item_class_by_size);) {
        size = ARENA_PAGE_BYTES / (ARENA_PAGE_BYTES / MIN(size, CLASS_SIZE_MAX));
        size -= size % HEAP_ALIGNMENT;
        uint8_t added = add_class(size, 1);
        while (units * HEAP_ALIGNMENT <= size)
            item_class_by_size[units++] = added;
        size += MAX(HEAP_ALIGNMENT, size / GROWTH);
    }
    memcpy(block_class_by_size, item_class_by_size, sizeof block_class_by_size);
}

static void add_block_class(size_t size)
{
    unsigned larger = class_of_block(size);
    if (class_sizes[larger] == size)
        return;
    uint8_t added = add_class(size, size > ONE_PAGE_SIZE_MAX ? size >> __builtin_ctzl(size) : 1);
    for (size_t units = size / HEAP_ALIGNMENT; block_class_by_size[units] == larger; units--)
        block_class_by_size[units] = added;
}

AT_LOAD(choose_classes)
{
    add_common_classes();
    for (size_t step = HEAP_ALIGNMENT; step * STEPS_PER_DOUBLING < CLASS_SIZE_MAX; step *= 2)
        for (size_t steps = STEPS_PER_DOUBLING; steps < 2 * (size_t)STEPS_PER_DOUBLING; steps++)
            add_block_class(steps * step);
}
