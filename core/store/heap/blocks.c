#include "core/store/heap/blocks.h"

#include <emmintrin.h>
#include <sched.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/runtime/core.h"
#include "core/store/heap/pool.h"

enum {
    SPINS_PER_YIELD = 256,
    CACHED_BLOCKS_MAX = 32,
    CACHED_BYTES_MAX = CLASS_SIZE_MAX, /* for each size class */
    PAGES_PER_STEP = 32,
};

#if defined(__SANITIZE_ADDRESS__)
#define IS_SANITIZED true
#elif defined(__has_feature)
#define IS_SANITIZED __has_feature(address_sanitizer)
#else
#define IS_SANITIZED false
#endif

static struct locked_pool {
    bool is_locked;
    struct pool pool;
} CACHE_ALIGNED pools[CORES_MAX];

/* Each thread's cache of free blocks, which are linked through their first bytes. */
static _Thread_local struct cache {
    void *first;
    int room;
} caches[CLASSES_MAX];

/* The progress of the first or last stage of a defragmentation pass. */
static struct {
    unsigned core, size_class;
    size_t pages_left;
} stage;

static size_t smallest_draining_size; /* in the current pass */

static struct page *run_of(const void *block)
{
    struct page *page = page_of(block);
    return page - page->place_in_run;
}

/* Takes a pool's spinlock. It is held for nanoseconds, unless its holder has been preempted. */
static struct pool *lock(unsigned core)
{
    while (unlikely(__atomic_exchange_n(&pools[core].is_locked, true, __ATOMIC_ACQUIRE)))
        for (unsigned spins = 1; LOAD_RELAXED(pools[core].is_locked); spins++)
            spins % SPINS_PER_YIELD ? _mm_pause() : (void)sched_yield();
    return &pools[core].pool;
}

static void unlock(const struct pool *pool)
{
    STORE_RELEASE(pools[pool->owner].is_locked, false);
}

static void *take(unsigned core, unsigned size_class)
{
    struct pool *pool = lock(core);
    void *block = pool_alloc(pool, size_class);
    unlock(pool);
    return block;
}

static void give(void *block)
{
    struct page *page = run_of(block);
    struct pool *pool = lock(page->owner);
    pool_free(pool, page, &block, 1);
    unlock(pool);
}

static void *take_cached(struct cache *cache)
{
    void *block = cache->first;
    memcpy(&cache->first, block, sizeof cache->first);
    cache->room++;
    return block;
}

/* Pools have locks, so threads that are not polling cores can share the pool of core 0. */
static unsigned pool_of_thread(void)
{
    return likely(on_core()) ? core_index() : 0;
}

static struct sized_block allocate(size_t size)
{
    unsigned size_class = class_of_block(size);
    struct cache *cache = &caches[size_class];
    return (struct sized_block){.start = cache->first ? take_cached(cache)
                                                      : take(pool_of_thread(), size_class),
                                .size = class_sizes[size_class]};
}

static size_t release(void *block)
{
    const struct page *page = run_of(block);
    struct cache *cache = &caches[page->size_class];
    size_t size = page->slot_size;
    if (cache->room && !LOAD_RELAXED(page->draining)) {
        memcpy(block, &cache->first, sizeof cache->first);
        cache->first = block;
        cache->room--;
    } else {
        give(block);
    }
    return size;
}

static size_t size_of(const void *block)
{
    return run_of(block)->slot_size;
}

void blocks_reset_cache(bool keeps_some)
{
    for (unsigned i = 0; i < class_count; i++) {
        while (caches[i].first)
            give(take_cached(&caches[i]));
        int room = MIN(CACHED_BYTES_MAX / class_sizes[i], CACHED_BLOCKS_MAX);
        caches[i].room = keeps_some ? room : 0;
    }
}

void blocks_open(void (*slots_freed)(void))
{
    stage = (typeof(stage)){0};
    for (unsigned core = 0; core < core_count; core++)
        pool_start(&pools[core].pool, core, slots_freed);
    if (!IS_SANITIZED)
        memory_set_data_source(
            (struct memory_source){.start = arena_base,
                                   .length = arena_page_count() * ARENA_PAGE_BYTES,
                                   .size_max = CLASS_SIZE_MAX,
                                   .allocate = allocate,
                                   .release = release,
                                   .size_of = size_of});
}

void blocks_close(void)
{
    memory_set_data_source((struct memory_source){0});
}

int64_t blocks_bytes_on_core(unsigned core)
{
    return pool_used_bytes(&pools[core].pool);
}

int64_t blocks_free_slot_bytes(void)
{
    int64_t total = 0;
    for (unsigned core = 0; core < core_count; core++)
        total += LOAD_RELAXED(pools[core].pool.free_bytes);
    return total;
}

size_t blocks_used_slots(void)
{
    size_t total = 0;
    for (unsigned core = 0; core < core_count; core++)
        total += pool_used_slots(&pools[core].pool);
    return total;
}

/* ---- Defragmentation passes */

int64_t blocks_bytes_to_gain(void)
{
    size_t bytes = 0;
    for (unsigned core = 0; core < core_count; core++) {
        struct pool *pool = lock(core);
        for (unsigned i = 0; i < class_count; i++)
            bytes += pool_pages_to_gain(pool, i) * class_run_bytes(i);
        unlock(pool);
    }
    return (int64_t)bytes;
}

static bool advance_to_next_core(void)
{
    stage = (typeof(stage)){.core = (stage.core + 1) % core_count};
    return stage.core == 0;
}

bool blocks_drain_some(size_t *count)
{
    struct pool *pool = lock(stage.core);
    for (int i = 0; i < PAGES_PER_STEP && stage.size_class < class_count; i++) {
        if (!stage.pages_left)
            stage.pages_left = pool_pages_to_gain(pool, stage.size_class);
        struct page *page = stage.pages_left ? pool_emptiest_page(pool, stage.size_class) : NULL;
        if (page) {
            pool_drain(pool, page);
            if (++*count == 1 || page->slot_size < smallest_draining_size)
                STORE_RELAXED(smallest_draining_size, page->slot_size);
        }
        stage.pages_left = page ? stage.pages_left - 1 : 0;
        stage.size_class += !stage.pages_left;
    }
    unlock(pool);
    return stage.size_class == class_count && advance_to_next_core();
}

bool blocks_restore_some(size_t *count)
{
    struct pool *pool = lock(stage.core);
    for (int i = 0; i < PAGES_PER_STEP && !cds_list_empty(&pool->draining); i++, ++*count)
        pool_restore(pool, cds_list_first_entry(&pool->draining, struct page, node));
    bool is_done = cds_list_empty(&pool->draining);
    unlock(pool);
    return is_done && advance_to_next_core();
}

size_t blocks_pages_draining(void)
{
    size_t count = 0;
    for (unsigned core = 0; core < core_count; core++)
        count += LOAD_RELAXED(pools[core].pool.draining_count);
    return count;
}

bool blocks_may_be_draining(size_t size)
{
    return IS_SANITIZED || size >= LOAD_RELAXED(smallest_draining_size);
}

bool blocks_may_move(const void *block)
{
    return IS_SANITIZED ? block && memory_size(block) <= CLASS_SIZE_MAX
                        : memory_is_from_source(block);
}

bool blocks_is_draining(const void *block)
{
    return blocks_may_move(block) && (IS_SANITIZED || LOAD_RELAXED(run_of(block)->draining));
}

/* The copy is allocated from the block's own pool, because the pass has counted on that pool's free
 * slots. */
void *blocks_copy_if_draining(const void *block)
{
    if (likely(!blocks_is_draining(block)))
        return NULL;
    size_t size = memory_size(block);
    void *successor = IS_SANITIZED ? memory_alloc(MEMORY_DATA, size)
                                   : take(run_of(block)->owner, run_of(block)->size_class);
    if (successor && !IS_SANITIZED)
        memory_count(MEMORY_DATA, (int64_t)size);
    return successor ? memcpy(successor, block, size) : NULL;
}

void *blocks_move(void *block)
{
    void *successor = blocks_copy_if_draining(block);
    if (!successor)
        return block;
    memory_free(MEMORY_DATA, block);
    return successor;
}
