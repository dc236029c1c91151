#include "core/heap/heap.h"

#include <sanitizer/asan_interface.h>
#include <string.h>
#include <sys/mman.h>
#include <urcu/list.h>

#include "core/base/memory.h"
#include "core/heap/arena.h"
#include "core/worker/core.h"

enum {
    SLOT_MIN = ARENA_PAGE_BYTES / HEAP_PAGE_SLOTS_MAX,
    CLASSES_MAX = 96,
    CLASS_GROWTH = 16, /* a class is a sixteenth larger than the one before */
    BINS = 8,
    HOLES_TOLERATED = 16, /* one slot in so many */
};

struct page {
    struct cds_list_head node; /* in a bin, unless the page is full, current or draining */
    uint32_t words_with_holes;
    uint32_t slot_reciprocal;
    uint16_t slot_size, slot_count, hole_count;
    uint16_t next_bin_at; /* the hole count at which a free must look at the page's place */
    uint8_t owner, size_class;
    bool draining;
    uint64_t holes[HEAP_PAGE_SLOTS_MAX / 64];
} CACHE_ALIGNED;
static_assert(sizeof(struct page) * 100 < ARENA_PAGE_BYTES, "under one percent of overhead");

struct size_class {
    struct page *current;
    size_t hole_count, slot_count;   /* of the pages that are not draining */
    struct cds_list_head bins[BINS]; /* by the share of holes, the fullest first */
};

static struct heap {
    int64_t hole_bytes;
    struct page *draining;
    struct size_class classes[CLASSES_MAX];
} CACHE_ALIGNED heaps[CORES_MAX];

static void (*on_holes)(void);
static struct page *pages; /* one for each of the arena's */
static uint16_t class_sizes[CLASSES_MAX];
static uint8_t class_by_size[HEAP_SLOT_MAX / HEAP_ALIGNMENT + 1];
static unsigned class_count;

/* Each size is the largest that fits as many times in a page. */
static void choose_sizes(void)
{
    size_t units = 0;
    class_count = 0;
    for (size_t size = SLOT_MIN; units < ARRAY_COUNT(class_by_size); class_count++) {
        size = ARENA_PAGE_BYTES / (ARENA_PAGE_BYTES / MIN(size, HEAP_SLOT_MAX));
        size -= size % HEAP_ALIGNMENT;
        assert(class_count < CLASSES_MAX);
        class_sizes[class_count] = (uint16_t)size;
        while (units * HEAP_ALIGNMENT <= size)
            class_by_size[units++] = (uint8_t)class_count;
        size += MAX(HEAP_ALIGNMENT, size / CLASS_GROWTH);
    }
}

bool heap_open(size_t bytes, void (*holes_opened)(void))
{
    on_holes = holes_opened;
    if (!arena_open(bytes))
        return false;
    pages = mmap(NULL, arena_page_count() * sizeof *pages, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) {
        arena_close();
        return false;
    }
    choose_sizes();
    memset(heaps, 0, core_count * sizeof *heaps);
    for (unsigned core = 0; core < core_count; core++)
        for (unsigned kind = 0; kind < class_count; kind++)
            for (unsigned bin = 0; bin < BINS; bin++)
                CDS_INIT_LIST_HEAD(&heaps[core].classes[kind].bins[bin]);
    return true;
}

void heap_close(void)
{
    munmap(pages, arena_page_count() * sizeof *pages);
    arena_close();
}

static unsigned class_of(size_t size)
{
    return class_by_size[(size + HEAP_ALIGNMENT - 1) / HEAP_ALIGNMENT];
}

size_t heap_slot_size(size_t size)
{
    return class_sizes[class_of(size)];
}

static struct page *page_of(const void *slot)
{
    return &pages[(size_t)((const char *)slot - arena_base) / ARENA_PAGE_BYTES];
}

static char *slot_address(const struct page *page, unsigned index)
{
    return arena_base + (size_t)(page - pages) * ARENA_PAGE_BYTES + (size_t)index * page->slot_size;
}

static unsigned slot_index(const struct page *page, const void *slot)
{
    return (unsigned)((uintptr_t)slot % ARENA_PAGE_BYTES * page->slot_reciprocal >> 32);
}

static bool is_hole(const struct page *page, unsigned index)
{
    return page->holes[index / 64] >> index % 64 & 1;
}

unsigned heap_owner(const void *slot)
{
    return page_of(slot)->owner;
}

static void count_holes(struct heap *heap, const struct page *page, int change)
{
    STORE_RELAXED(heap->hole_bytes, heap->hole_bytes + (int64_t)change * page->slot_size);
}

static struct page *new_page(struct heap *heap, unsigned kind)
{
    void *memory = arena_take_page();
    if (!memory)
        return NULL;
    ASAN_POISON_MEMORY_REGION(memory, ARENA_PAGE_BYTES);
    struct page *page = page_of(memory);
    uint16_t size = class_sizes[kind], count = (uint16_t)(ARENA_PAGE_BYTES / size);
    *page = (struct page){.slot_reciprocal = UINT32_MAX / size + 1,
                          .slot_size = size,
                          .slot_count = count,
                          .hole_count = count,
                          .owner = (uint8_t)this_core.index,
                          .size_class = (uint8_t)kind};
    CDS_INIT_LIST_HEAD(&page->node);
    for (unsigned word = 0; word * 64 < count; word++) {
        page->holes[word] = UINT64_MAX >> (64 - MIN(count - word * 64, 64));
        page->words_with_holes |= 1U << word;
    }
    heap->classes[kind].slot_count += count;
    heap->classes[kind].hole_count += count;
    count_holes(heap, page, count);
    return page;
}

/* Filling the fullest page first lets the emptier ones empty. */
OUT_OF_LINE static struct page *next_page(struct heap *heap, unsigned kind)
{
    for (unsigned bin = 0; bin < BINS; bin++) {
        struct cds_list_head *list = &heap->classes[kind].bins[bin];
        if (!cds_list_empty(list)) {
            struct page *page = cds_list_first_entry(list, struct page, node);
            cds_list_del_init(&page->node);
            return page;
        }
    }
    return new_page(heap, kind);
}

void *heap_alloc(size_t size)
{
    if (memory_should_fail())
        return NULL;
    struct heap *heap = &heaps[this_core.index];
    struct size_class *kind = &heap->classes[class_of(size)];
    if (!kind->current) {
        if (!(kind->current = next_page(heap, class_of(size))))
            return NULL;
        kind->current->next_bin_at = kind->current->slot_count;
    }
    struct page *page = kind->current;
    unsigned word = (unsigned)__builtin_ctz(page->words_with_holes);
    unsigned index = word * 64 + (unsigned)__builtin_ctzll(page->holes[word]);
    if (!(page->holes[word] &= page->holes[word] - 1))
        page->words_with_holes &= ~(1U << word);
    if (--page->hole_count == 0) {
        page->next_bin_at = 1;
        kind->current = NULL;
    }
    kind->hole_count--;
    count_holes(heap, page, -1);
    ASAN_UNPOISON_MEMORY_REGION(slot_address(page, index), size);
    return slot_address(page, index);
}

static void withdraw(struct heap *heap, struct page *page)
{
    struct size_class *kind = &heap->classes[page->size_class];
    cds_list_del_init(&page->node);
    kind->slot_count -= page->slot_count;
    kind->hole_count -= page->hole_count;
    if (kind->current == page)
        kind->current = NULL;
}

OUT_OF_LINE static void find_new_place(struct heap *heap, struct page *page)
{
    if (page->hole_count == page->slot_count) {
        if (!page->draining)
            withdraw(heap, page);
        if (heap->draining == page)
            heap->draining = NULL;
        count_holes(heap, page, -page->slot_count);
        arena_give_page(slot_address(page, 0));
        return;
    }
    unsigned bin = (unsigned)page->hole_count * BINS / page->slot_count;
    cds_list_move(&page->node, &heap->classes[page->size_class].bins[bin]);
    page->next_bin_at = (uint16_t)(((bin + 1) * page->slot_count + BINS - 1) / BINS);
    on_holes();
}

void heap_free(void *slot)
{
    struct page *page = page_of(slot);
    struct heap *heap = &heaps[page->owner];
    unsigned index = slot_index(page, slot);
    assert(!is_hole(page, index));
    ASAN_POISON_MEMORY_REGION(slot, page->slot_size);
    page->holes[index / 64] |= 1ULL << index % 64;
    page->words_with_holes |= 1U << index / 64;
    heap->classes[page->size_class].hole_count += !page->draining;
    count_holes(heap, page, 1);
    if (++page->hole_count >= page->next_bin_at)
        find_new_place(heap, page);
}

int64_t heap_hole_bytes(void)
{
    int64_t total = 0;
    for (unsigned core = 0; core < core_count; core++)
        total += LOAD_RELAXED(heaps[core].hole_bytes);
    return total;
}

/* With two pages' worth of holes, the other pages have room for all that the emptiest holds. */
static struct page *page_to_drain(struct heap *heap, bool thorough)
{
    for (unsigned bin = BINS; bin-- > 0;) {
        for (unsigned i = 0; i < class_count; i++) {
            struct size_class *kind = &heap->classes[i];
            if (!cds_list_empty(&kind->bins[bin]) &&
                kind->hole_count >= 2U * (ARENA_PAGE_BYTES / class_sizes[i]) &&
                (thorough || kind->hole_count > kind->slot_count / HOLES_TOLERATED))
                return cds_list_entry(kind->bins[bin].prev, struct page, node);
        }
    }
    return NULL;
}

size_t heap_drain_page(bool thorough, void *slots[static HEAP_PAGE_SLOTS_MAX])
{
    struct heap *heap = &heaps[this_core.index];
    struct page *page = heap->draining = page_to_drain(heap, thorough);
    if (!page)
        return 0;
    withdraw(heap, page);
    page->draining = true;
    page->next_bin_at = page->slot_count;
    size_t count = 0;
    for (unsigned index = 0; index < page->slot_count; index++)
        if (!is_hole(page, index))
            slots[count++] = slot_address(page, index);
    return count;
}

bool heap_is_still_draining(const void *slot)
{
    const struct page *page = heaps[this_core.index].draining;
    return page && !is_hole(page, slot_index(page, slot));
}
