/* A pool: slots of fixed sizes in the arena's pages. For core/store/heap only, which keeps a pool
 * of items (heap.h) and one of blocks (blocks.h) for each core. One thread at a time may change a
 * pool.
 *
 * Which slots are free is kept beside the page, so freeing does not touch the slot. A sparse page
 * can be drained: nothing more is allocated from it, and it goes back to the arena with its last
 * slot. That is how memory freed at random comes back as whole pages.
 *
 * A run of pages (core/store/heap/classes.h) counts here as one page, which has the note of its
 * first. */
#pragma once

#include <urcu/list.h>

#include "core/store/heap/classes.h"

enum { POOL_BINS = 8, NOTE_HOLE_WORDS = 3 };

struct page {
    struct cds_list_head node; /* in a bin or among the draining, unless full or current */
    uint32_t words_with_holes;
    uint32_t slot_reciprocal;
    uint16_t slot_size, slot_count, hole_count;
    uint16_t next_bin_at; /* the hole count at which a free must look at the page's place */
    uint8_t owner, size_class;
    uint8_t place_in_run; /* unless it is 0, the note holds nothing else */
    bool draining;
    uint64_t few_holes[NOTE_HOLE_WORDS]; /* see page_holes */
} CACHE_ALIGNED;
static_assert(sizeof(struct page) == ARENA_DESCRIPTOR_BYTES, "struct page is the page descriptor");
static_assert(HEAP_PAGE_SLOTS_MAX / 8 == ARENA_FREE_BITMAP_BYTES,
              "a free bitmap has a bit for each slot");

struct size_class {
    struct page *current;
    size_t hole_count, slot_count;        /* of the pages that are not draining */
    struct cds_list_head bins[POOL_BINS]; /* by the share of holes, the fullest first */
};

struct pool {
    int64_t slot_bytes, hole_bytes; /* any thread may read these */
    size_t draining_count;          /* and this */
    unsigned owner;
    void (*slots_freed)(void);
    struct cds_list_head draining;
    struct size_class classes[CLASSES_MAX];
};

/* From any thread, which may see a page come or go. */
static inline int64_t pool_used_bytes(const struct pool *pool)
{
    int64_t bytes = LOAD_RELAXED(pool->slot_bytes) - LOAD_RELAXED(pool->hole_bytes);
    return MAX(bytes, 0);
}

static inline struct page *page_of(const void *slot)
{
    return (struct page *)arena_descriptors +
           (size_t)((const char *)slot - arena_base) / ARENA_PAGE_BYTES;
}

static inline uint64_t *page_external_bitmap(const struct page *page)
{
    return (uint64_t *)arena_free_bitmaps + (size_t)(page - (struct page *)arena_descriptors) *
                                                (ARENA_FREE_BITMAP_BYTES / sizeof(uint64_t));
}

/* A bit for each slot. Large slots, being few, leave the annex untouched. */
static inline uint64_t *page_holes(const struct page *page)
{
    return page->slot_count > 64 * NOTE_HOLE_WORDS ? page_external_bitmap(page)
                                                   : (uint64_t *)page->few_holes;
}

static inline char *page_slot(const struct page *page, unsigned index)
{
    return arena_base + (size_t)(page - (struct page *)arena_descriptors) * ARENA_PAGE_BYTES +
           (size_t)index * page->slot_size;
}

static inline unsigned page_index_at(const struct page *page, size_t offset)
{
    return (unsigned)(offset * page->slot_reciprocal >> 32);
}

static inline bool page_has_hole_at(const struct page *page, unsigned index)
{
    return page_holes(page)[index / 64] >> index % 64 & 1;
}

/* `slots_freed` is called whenever a page has become noticeably emptier. */
void pool_start(struct pool *pool, unsigned owner, void (*slots_freed)(void));

MUST_CHECK void *pool_alloc(struct pool *pool, unsigned size_class);
/* Frees the first slot, which is that page's, and those after it as long as they lie beside it in
 * one of the arena's pages. Returns how many. */
size_t pool_free(struct pool *pool, struct page *page, void *const *slots, size_t count);
/* For any core. It keeps off the page's note, which the owner is always changing. */
unsigned pool_owner_of(const void *slot);

/* How many of that class's pages could be emptied into its others. */
size_t pool_pages_to_gain(const struct pool *pool, unsigned size_class);
/* NULL if no page but the current one has a hole. */
struct page *pool_emptiest_page(struct pool *pool, unsigned size_class);
void pool_drain(struct pool *pool, struct page *page);
/* Takes a draining page back into use. */
void pool_restore(struct pool *pool, struct page *page);
