/* The arena is a row of extents, each the size of a huge page. A page is in use, spare (free but
 * resident) or clean (free and not resident). The lowest spare page is taken first and the
 * highest released first, which keeps what is in use together. */
#include "core/heap/arena.h"

#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include "core/base/memory.h"
#include "core/worker/core.h"
#include "core/worker/task.h"

enum {
    EXTENT_PAGES = 64,
    EXTENT_BYTES = EXTENT_PAGES * ARENA_PAGE_BYTES,
    EXTENTS_MAX = ARENA_BYTES_MAX / EXTENT_BYTES,
    EXTENT_NOTE_BYTES = EXTENT_PAGES * ARENA_NOTE_BYTES,
    SPARE_PAGES_KEPT = EXTENT_PAGES,
};
static_assert(EXTENT_NOTE_BYTES % 4096 == 0, "an extent's notes are released with it");
#define SPARE_PERIOD_NS NS_PER_S

/* Free pages of one kind: a bit for each, and bounds on the extents that have any. */
struct page_set {
    uint64_t *extents;
    size_t lowest, beyond;
    size_t count;
};

char *arena_base;
void *arena_notes;

static uint64_t spare_bits[EXTENTS_MAX], clean_bits[EXTENTS_MAX];

static struct {
    pthread_mutex_t lock;
    struct page_set spare, clean;
    char *mapping;
    size_t extent_count, extents_begun, extents_resident, used_pages;
    uint64_t period_end_ns;
    size_t fewest_spare;     /* during this period */
    size_t pages_to_release; /* as many as stayed spare throughout the last */
    bool has_releaser;       /* some core's task is due, and stays so while there is a surplus */
} arena;

static uint64_t release_spare_pages(void);
TASK(releaser, release_spare_pages)

static void *map(void *at, size_t bytes)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
    return mmap(at, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
}

static size_t mapping_bytes(size_t extent_count)
{
    return (extent_count + 1) * EXTENT_BYTES + extent_count * EXTENT_NOTE_BYTES;
}

bool arena_open(size_t bytes)
{
    size_t extent_count = MIN(bytes / EXTENT_BYTES + 1, EXTENTS_MAX);
    char *mapping = map(NULL, mapping_bytes(extent_count));
    if (mapping == MAP_FAILED)
        return false;
    arena = (typeof(arena)){
        PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, {spare_bits}, {clean_bits}, mapping, extent_count};
    arena_base = mapping + (EXTENT_BYTES - (uintptr_t)mapping % EXTENT_BYTES);
    arena_notes = arena_base + extent_count * EXTENT_BYTES;
    return true;
}

void arena_close(void)
{
    ASAN_UNPOISON_MEMORY_REGION(arena_base, arena.extents_begun * EXTENT_BYTES);
    munmap(arena.mapping, mapping_bytes(arena.extent_count));
    for (size_t i = 0; i < arena.extents_begun; i++)
        spare_bits[i] = clean_bits[i] = 0;
}

size_t arena_page_count(void)
{
    return arena.extent_count * EXTENT_PAGES;
}

int64_t arena_used_bytes(void)
{
    return (int64_t)LOAD_RELAXED(arena.used_pages) * ARENA_PAGE_BYTES;
}

int64_t arena_note_bytes(void)
{
    return (int64_t)LOAD_RELAXED(arena.extents_resident) * EXTENT_NOTE_BYTES;
}

int64_t arena_spare_bytes(void)
{
    return (int64_t)LOAD_RELAXED(arena.spare.count) * ARENA_PAGE_BYTES;
}

static void set_add(struct page_set *set, size_t extent, uint64_t pages)
{
    set->lowest = set->count ? MIN(set->lowest, extent) : extent;
    set->beyond = set->count ? MAX(set->beyond, extent + 1) : extent + 1;
    set->extents[extent] |= pages;
    STORE_RELAXED(set->count, set->count + (size_t)__builtin_popcountll(pages));
}

static uint64_t set_take(struct page_set *set, size_t extent, uint64_t wanted)
{
    uint64_t pages = set->extents[extent] & wanted;
    set->extents[extent] &= ~pages;
    STORE_RELAXED(set->count, set->count - (size_t)__builtin_popcountll(pages));
    return pages;
}

static size_t set_lowest(struct page_set *set)
{
    while (!set->extents[set->lowest])
        set->lowest++;
    return set->lowest;
}

static size_t set_highest(struct page_set *set)
{
    while (!set->extents[set->beyond - 1])
        set->beyond--;
    return set->beyond - 1;
}

static char *page_address(size_t extent, int page)
{
    return arena_base + extent * EXTENT_BYTES + (size_t)page * ARENA_PAGE_BYTES;
}

/* Backs a clean extent with a huge page, where the system has one. The advice is withdrawn at
 * once, or the kernel would later fill in whatever we release of it. */
static void populate(size_t extent)
{
    char *start = page_address(extent, 0);
    ASAN_UNPOISON_MEMORY_REGION(start, 1);
    madvise(start, EXTENT_BYTES, MADV_HUGEPAGE);
    *(volatile char *)start = 0;
    madvise(start, EXTENT_BYTES, MADV_NOHUGEPAGE);
}

/* Makes some pages spare, with the lock dropped while the kernel works. */
static bool refill(void)
{
    size_t extent;
    uint64_t pages = UINT64_MAX;
    if (arena.clean.count) {
        extent = set_lowest(&arena.clean);
        pages = set_take(&arena.clean, extent, UINT64_MAX);
    } else if (arena.extents_begun < arena.extent_count) {
        extent = arena.extents_begun++;
    } else {
        return false;
    }
    if (pages == UINT64_MAX) {
        STORE_RELAXED(arena.extents_resident, arena.extents_resident + 1);
        pthread_mutex_unlock(&arena.lock);
        populate(extent);
        pthread_mutex_lock(&arena.lock);
    }
    set_add(&arena.spare, extent, pages);
    return true;
}

void *arena_take_page(void)
{
    if (memory_should_fail())
        return NULL;
    char *page = NULL;
    pthread_mutex_lock(&arena.lock);
    if (arena.spare.count || refill()) {
        size_t extent = set_lowest(&arena.spare);
        int index = __builtin_ctzll(arena.spare.extents[extent]);
        set_take(&arena.spare, extent, 1ULL << index);
        arena.fewest_spare = MIN(arena.fewest_spare, arena.spare.count);
        STORE_RELAXED(arena.used_pages, arena.used_pages + 1);
        page = page_address(extent, index);
        ASAN_UNPOISON_MEMORY_REGION(page, ARENA_PAGE_BYTES);
    }
    pthread_mutex_unlock(&arena.lock);
    return page;
}

OUT_OF_LINE void arena_give_page(void *page)
{
    size_t index = (size_t)((char *)page - arena_base) / ARENA_PAGE_BYTES;
    ASAN_POISON_MEMORY_REGION(page, ARENA_PAGE_BYTES);
    pthread_mutex_lock(&arena.lock);
    set_add(&arena.spare, index / EXTENT_PAGES, 1ULL << index % EXTENT_PAGES);
    STORE_RELAXED(arena.used_pages, arena.used_pages - 1);
    bool first_surplus = arena.spare.count > SPARE_PAGES_KEPT && !arena.has_releaser;
    arena.has_releaser |= first_surplus;
    pthread_mutex_unlock(&arena.lock);
    if (first_surplus)
        task_wake(&releaser, this_core.index);
}

OUT_OF_LINE void arena_release_soon(void)
{
    pthread_mutex_lock(&arena.lock);
    arena.pages_to_release = arena.spare.count;
    pthread_mutex_unlock(&arena.lock);
    task_wake(&releaser, this_core.index);
}

/* Releases a run of spare pages from the highest extent that has any. */
static void release_run(void)
{
    size_t extent = set_highest(&arena.spare);
    uint64_t bits = arena.spare.extents[extent];
    int first = __builtin_ctzll(bits);
    uint64_t run = set_take(&arena.spare, extent, bits & ~(bits + (1ULL << first)));
    size_t count = (size_t)__builtin_popcountll(run);
    arena.pages_to_release -= MIN(arena.pages_to_release, count);
    arena.fewest_spare = MIN(arena.fewest_spare, arena.spare.count);
    pthread_mutex_unlock(&arena.lock);
    madvise(page_address(extent, first), count * ARENA_PAGE_BYTES, MADV_DONTNEED);
    pthread_mutex_lock(&arena.lock);
    if ((run | arena.clean.extents[extent]) == UINT64_MAX) {
        run |= set_take(&arena.clean, extent, UINT64_MAX);
        STORE_RELAXED(arena.extents_resident, arena.extents_resident - 1);
        pthread_mutex_unlock(&arena.lock);
        madvise((char *)arena_notes + extent * EXTENT_NOTE_BYTES, EXTENT_NOTE_BYTES, MADV_DONTNEED);
        pthread_mutex_lock(&arena.lock);
    }
    set_add(&arena.clean, extent, run);
}

void arena_release_some(void)
{
    pthread_mutex_lock(&arena.lock);
    if (arena.spare.count)
        release_run();
    pthread_mutex_unlock(&arena.lock);
}

static uint64_t release_spare_pages(void)
{
    pthread_mutex_lock(&arena.lock);
    if (this_core.now_ns >= arena.period_end_ns) {
        arena.pages_to_release = arena.fewest_spare;
        arena.fewest_spare = arena.spare.count;
        arena.period_end_ns = this_core.now_ns + SPARE_PERIOD_NS;
    }
    bool in_time = true;
    while (in_time && arena.pages_to_release && arena.spare.count > SPARE_PAGES_KEPT) {
        release_run();
        in_time = !slice_is_over();
    }
    uint64_t next_ns = in_time ? arena.period_end_ns : TASK_AGAIN;
    if (arena.spare.count <= SPARE_PAGES_KEPT) {
        arena.pages_to_release = 0;
        arena.has_releaser = false;
        next_ns = NEVER_NS;
    }
    pthread_mutex_unlock(&arena.lock);
    return next_ns;
}
