/* The arena is an array of extents, each the size of a huge page. A page is in use, spare (free but
 * resident) or clean (free and not resident). The lowest spare page is allocated first and the
 * highest is released first, which keeps the used pages together. A run of several pages is
 * allocated at the lowest address where it fits within one extent, whether those pages are spare or
 * clean.
 *
 * The range is mapped read-only, which counts against neither `ulimit -d` nor the system's commit
 * limit, and still lets a lock-free reader follow a stale pointer. Extents become writable as they
 * are first needed.
 *
 * The array is divided into equal regions, one for each NUMA node that has a core, so a freed page
 * stays on its node. A core uses another region only when its own is full. A region's mutex is the
 * last lock to be taken: nothing else is locked while it is held. */
#include "core/store/heap/arena.h"

#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include "core/base/memory.h"
#include "core/runtime/core.h"
#include "core/runtime/numa_node.h"
#include "core/runtime/task.h"

enum {
    EXTENT_PAGES = 64,
    EXTENT_BYTES = EXTENT_PAGES * ARENA_PAGE_BYTES,
    EXTENTS_MAX = ARENA_BYTES_MAX / EXTENT_BYTES,
    EXTENT_DESCRIPTOR_BYTES = EXTENT_PAGES * ARENA_DESCRIPTOR_BYTES,
    EXTENT_BITMAP_BYTES = EXTENT_PAGES * ARENA_FREE_BITMAP_BYTES,
    SPARE_PAGES_KEPT = EXTENT_PAGES,
    EXTENTS_PER_COMMIT = 8,
};
static_assert(EXTENT_DESCRIPTOR_BYTES % 4096 == 0 && EXTENT_BITMAP_BYTES % 4096 == 0,
              "descriptors and bitmaps can be released with their extent");
#define SPARE_PERIOD_NS NS_PER_S

/* A set of spare or clean pages: a bit for each page, and bounds on the extents that have any. */
struct page_set {
    uint64_t *extents;
    size_t lowest, beyond;
    size_t count;
};

char *arena_base;
void *arena_descriptors, *arena_free_bitmaps;

static uint64_t spare_bits[EXTENTS_MAX], clean_bits[EXTENTS_MAX];

struct region {
    pthread_mutex_t lock;
    struct page_set spare, clean;
    size_t first_extent, extents_begun, extents_writable, extents_resident, used_pages;
    /* For each run length, the lowest extent that may have such a run. */
    size_t no_run_below[ARENA_RUN_PAGES_MAX + 1];
    uint64_t period_end_ns;
    size_t fewest_spare;     /* the lowest number of spare pages during this period */
    size_t pages_to_release; /* the number that stayed spare throughout the last period */
    /* Some core's release task is scheduled, and stays so while there is a surplus. */
    bool has_releaser;
} CACHE_ALIGNED;

static struct region regions[CORES_MAX];
static uint8_t region_of_core[CORES_MAX];
static size_t region_count, region_extents;
static char *mapping;

static char *page_address(size_t extent, int page)
{
    return arena_base + extent * EXTENT_BYTES + (size_t)page * ARENA_PAGE_BYTES;
}

static size_t mapping_bytes(void)
{
    return region_count * region_extents *
               (EXTENT_BYTES + EXTENT_DESCRIPTOR_BYTES + EXTENT_BITMAP_BYTES) +
           EXTENT_BYTES;
}

/* Assigns each core to a region, and fills `nodes` with the regions' NUMA nodes. */
static void choose_regions(int nodes[static CORES_MAX])
{
    nodes[0] = numa_of_core(0);
    region_count = 1;
    for (unsigned core = 0; core < core_count; core++) {
        size_t index = 0;
        while (index < region_count && nodes[index] != numa_of_core(core))
            index++;
        if (index == region_count)
            nodes[region_count++] = numa_of_core(core);
        region_of_core[core] = (uint8_t)index;
    }
}

bool arena_open(size_t bytes)
{
    int nodes[CORES_MAX] = {0};
    choose_regions(nodes);
    region_extents = MIN(bytes / EXTENT_BYTES + region_count, EXTENTS_MAX) / region_count;
    mapping =
        mmap(NULL, mapping_bytes(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED)
        return false;
    arena_base = mapping + (EXTENT_BYTES - (uintptr_t)mapping % EXTENT_BYTES);
    arena_descriptors = page_address(region_count * region_extents, 0);
    arena_free_bitmaps =
        (char *)arena_descriptors + region_count * region_extents * EXTENT_DESCRIPTOR_BYTES;
    /* With the advice that populate leaves behind, the kernel merges the extents' mappings. */
    madvise(arena_base, region_count * region_extents * EXTENT_BYTES, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < region_count; i++) {
        regions[i] = (struct region){.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                                     .spare = {.extents = spare_bits},
                                     .clean = {.extents = clean_bits},
                                     .first_extent = i * region_extents};
        for (size_t count = 0; count <= ARENA_RUN_PAGES_MAX; count++)
            regions[i].no_run_below[count] = regions[i].first_extent;
        if (region_count > 1)
            numa_prefer(page_address(i * region_extents, 0), region_extents * EXTENT_BYTES,
                        nodes[i]);
    }
    return true;
}

void arena_close(void)
{
    for (struct region *region = regions; region < regions + region_count; region++) {
        size_t first = region->first_extent;
        ASAN_UNPOISON_MEMORY_REGION(page_address(first, 0), region->extents_begun * EXTENT_BYTES);
        for (size_t i = first; i < first + region->extents_begun; i++)
            spare_bits[i] = clean_bits[i] = 0;
    }
    munmap(mapping, mapping_bytes());
}

size_t arena_page_count(void)
{
    return region_count * region_extents * EXTENT_PAGES;
}

int64_t arena_used_bytes(void)
{
    size_t count = 0;
    for (struct region *region = regions; region < regions + region_count; region++)
        count += LOAD_RELAXED(region->used_pages);
    return (int64_t)count * ARENA_PAGE_BYTES;
}

int64_t arena_descriptor_bytes(void)
{
    size_t count = 0;
    for (struct region *region = regions; region < regions + region_count; region++)
        count += LOAD_RELAXED(region->extents_resident);
    return (int64_t)count * (EXTENT_DESCRIPTOR_BYTES + EXTENT_BITMAP_BYTES);
}

int64_t arena_spare_bytes(void)
{
    size_t count = 0;
    for (struct region *region = regions; region < regions + region_count; region++)
        count += LOAD_RELAXED(region->spare.count);
    return (int64_t)count * ARENA_PAGE_BYTES;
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

/* Returns the bits of the extent's lowest run of `count` free pages, or 0 if it has none. */
static uint64_t free_run(size_t extent, unsigned count)
{
    uint64_t starts = spare_bits[extent] | clean_bits[extent];
    for (unsigned i = 1; starts && i < count; i++)
        starts &= starts >> 1;
    return (starts & -starts) * ((1ULL << count) - 1);
}

static void add_free(struct region *region, struct page_set *set, size_t extent, uint64_t pages)
{
    set_add(set, extent, pages);
    for (unsigned count = 2; count <= ARENA_RUN_PAGES_MAX && free_run(extent, count); count++)
        region->no_run_below[count] = MIN(region->no_run_below[count], extent);
}

/* Backs a clean extent with a huge page, if the system has one. The advice is withdrawn at once, or
 * the kernel would later repopulate whatever part of the extent is released. */
static void populate(size_t extent)
{
    char *start = page_address(extent, 0);
    ASAN_UNPOISON_MEMORY_REGION(start, 1);
    madvise(start, EXTENT_BYTES, MADV_HUGEPAGE);
    *(volatile char *)start = 0;
    madvise(start, EXTENT_BYTES, MADV_NOHUGEPAGE);
}

static size_t next_new_extent(const struct region *region)
{
    return region->first_extent + region->extents_begun;
}

static bool make_writable(void *array, size_t entry_bytes, size_t first, size_t count)
{
    return mprotect((char *)array + first * entry_bytes, count * entry_bytes,
                    PROT_READ | PROT_WRITE) == 0;
}

/* Returns false if the region is full, or if the system refuses to commit more memory. */
static bool begin_extent(struct region *region)
{
    if (region->extents_begun == region->extents_writable) {
        size_t first = next_new_extent(region);
        size_t count = MIN(region_extents - region->extents_begun, EXTENTS_PER_COMMIT);
        if (!count || !make_writable(arena_descriptors, EXTENT_DESCRIPTOR_BYTES, first, count) ||
            !make_writable(arena_free_bitmaps, EXTENT_BITMAP_BYTES, first, count) ||
            !make_writable(arena_base, EXTENT_BYTES, first, count))
            return false;
        region->extents_writable += count;
    }
    region->extents_begun++;
    return true;
}

/* Makes the extent's clean pages spare. The mutex is released while the kernel populates them. */
static bool refill(struct region *region, size_t extent)
{
    uint64_t pages = UINT64_MAX;
    if (extent < next_new_extent(region))
        pages = set_take(&region->clean, extent, UINT64_MAX);
    else if (!begin_extent(region))
        return false;
    if (pages == UINT64_MAX) {
        STORE_RELAXED(region->extents_resident, region->extents_resident + 1);
        pthread_mutex_unlock(&region->lock);
        populate(extent);
        pthread_mutex_lock(&region->lock);
    }
    add_free(region, &region->spare, extent, pages);
    return true;
}

/* find_page and find_run choose an extent that has the pages, and return false if the region is
 * full. */
static bool find_page(struct region *region, size_t *extent)
{
    if (!region->spare.count &&
        !refill(region, region->clean.count ? set_lowest(&region->clean) : next_new_extent(region)))
        return false;
    *extent = set_lowest(&region->spare);
    return true;
}

static bool find_run(struct region *region, unsigned count, size_t *extent)
{
    size_t *lowest = &region->no_run_below[count];
    while (*lowest < next_new_extent(region) && !free_run(*lowest, count))
        ++*lowest;
    *extent = *lowest;
    return (*extent < next_new_extent(region) && clean_bits[*extent] != UINT64_MAX) ||
           refill(region, *extent);
}

/* Wakes the release task if too many pages are spare. Allocating runs can cause that too, because
 * it leaves the ends of extents unused. */
static void unlock_and_schedule_release(struct region *region)
{
    bool first_surplus = region->spare.count > SPARE_PAGES_KEPT && !region->has_releaser;
    region->has_releaser |= first_surplus;
    pthread_mutex_unlock(&region->lock);
    if (first_surplus)
        task_wake(TASK_PAGE_RELEASE, on_core() ? core_index() : 0);
}

static void *take_from(struct region *region, unsigned count)
{
    char *start = NULL;
    size_t extent;
    pthread_mutex_lock(&region->lock);
    if (count == 1 ? find_page(region, &extent) : find_run(region, count, &extent)) {
        uint64_t spare = spare_bits[extent];
        uint64_t pages = count == 1 ? spare & -spare : free_run(extent, count);
        set_take(&region->spare, extent, pages);
        set_take(&region->clean, extent, pages);
        region->fewest_spare = MIN(region->fewest_spare, region->spare.count);
        STORE_RELAXED(region->used_pages, region->used_pages + count);
        start = page_address(extent, __builtin_ctzll(pages));
        ASAN_UNPOISON_MEMORY_REGION(start, (size_t)count * ARENA_PAGE_BYTES);
    }
    unlock_and_schedule_release(region);
    return start;
}

static void *take_near(unsigned core, unsigned count)
{
    if (memory_should_fail())
        return NULL;
    void *start = NULL;
    for (size_t i = 0; !start && i < region_count; i++)
        start = take_from(&regions[(region_of_core[core] + i) % region_count], count);
    return start;
}

void *arena_take_page_near(unsigned core)
{
    return take_near(core, 1);
}

void *arena_take_run(unsigned core, unsigned count)
{
    assert(count > 0 && count <= ARENA_RUN_PAGES_MAX);
    return take_near(core, count);
}

OUT_OF_LINE void arena_give_page(void *page)
{
    size_t index = (size_t)((char *)page - arena_base) / ARENA_PAGE_BYTES;
    struct region *region = &regions[index / EXTENT_PAGES / region_extents];
    ASAN_POISON_MEMORY_REGION(page, ARENA_PAGE_BYTES);
    pthread_mutex_lock(&region->lock);
    add_free(region, &region->spare, index / EXTENT_PAGES, 1ULL << index % EXTENT_PAGES);
    STORE_RELAXED(region->used_pages, region->used_pages - 1);
    unlock_and_schedule_release(region);
}

OUT_OF_LINE void arena_release_soon(void)
{
    for (struct region *region = regions; region < regions + region_count; region++) {
        pthread_mutex_lock(&region->lock);
        region->pages_to_release = region->spare.count;
        pthread_mutex_unlock(&region->lock);
    }
    task_wake(TASK_PAGE_RELEASE, core_index());
}

/* Releases a run of spare pages from the highest extent that has any. */
static void release_run(struct region *region)
{
    size_t extent = set_highest(&region->spare);
    uint64_t bits = region->spare.extents[extent];
    int first = __builtin_ctzll(bits);
    uint64_t run = set_take(&region->spare, extent, bits & ~(bits + (1ULL << first)));
    size_t count = (size_t)__builtin_popcountll(run);
    region->pages_to_release -= MIN(region->pages_to_release, count);
    region->fewest_spare = MIN(region->fewest_spare, region->spare.count);
    pthread_mutex_unlock(&region->lock);
    madvise(page_address(extent, first), count * ARENA_PAGE_BYTES, MADV_DONTNEED);
    pthread_mutex_lock(&region->lock);
    if ((run | region->clean.extents[extent]) == UINT64_MAX) {
        run |= set_take(&region->clean, extent, UINT64_MAX);
        STORE_RELAXED(region->extents_resident, region->extents_resident - 1);
        pthread_mutex_unlock(&region->lock);
        madvise((char *)arena_descriptors + extent * EXTENT_DESCRIPTOR_BYTES,
                EXTENT_DESCRIPTOR_BYTES, MADV_DONTNEED);
        madvise((char *)arena_free_bitmaps + extent * EXTENT_BITMAP_BYTES, EXTENT_BITMAP_BYTES,
                MADV_DONTNEED);
        pthread_mutex_lock(&region->lock);
    }
    add_free(region, &region->clean, extent, run);
}

void arena_release_some(void)
{
    struct region *region = regions;
    for (size_t i = 1; i < region_count; i++)
        if (LOAD_RELAXED(regions[i].spare.count) > LOAD_RELAXED(region->spare.count))
            region = &regions[i];
    pthread_mutex_lock(&region->lock);
    if (region->spare.count)
        release_run(region);
    pthread_mutex_unlock(&region->lock);
}

static uint64_t release_from(struct region *region)
{
    pthread_mutex_lock(&region->lock);
    if (this_core.now_ns >= region->period_end_ns) {
        region->pages_to_release = region->fewest_spare;
        region->fewest_spare = region->spare.count;
        region->period_end_ns = this_core.now_ns + SPARE_PERIOD_NS;
    }
    bool in_time = true;
    while (in_time && region->pages_to_release && region->spare.count > SPARE_PAGES_KEPT) {
        release_run(region);
        in_time = !slice_is_over();
    }
    uint64_t next_ns = in_time ? region->period_end_ns : TASK_AGAIN;
    if (region->spare.count <= SPARE_PAGES_KEPT) {
        region->pages_to_release = 0;
        region->has_releaser = false;
        next_ns = NEVER_NS;
    }
    pthread_mutex_unlock(&region->lock);
    return next_ns;
}

static uint64_t release_spare_pages(void)
{
    uint64_t next_ns = NEVER_NS;
    for (size_t i = 0; i < region_count && next_ns != TASK_AGAIN; i++) {
        uint64_t due_ns = release_from(&regions[i]);
        next_ns = MIN(next_ns, due_ns);
    }
    return next_ns;
}
TASK(TASK_PAGE_RELEASE, .run = release_spare_pages)
