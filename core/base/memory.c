#include "core/base/memory.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

/* jemalloc reads this: freed pages go back to the system within about a second, and off the
 * polling cores. */
const char *malloc_conf = "background_thread:true,max_background_threads:1,dirty_decay_ms:1000,"
                          "muzzy_decay_ms:0";

__attribute__((weak)) int mallctl(const char *name, void *old, size_t *old_size, void *new,
                                  size_t new_size);

static struct {
    int64_t bytes, peak_bytes;
} CACHE_ALIGNED published[MEMORY_KINDS];

static _Thread_local int64_t unpublished[MEMORY_KINDS];
static _Thread_local int64_t slack;
static _Thread_local uint64_t failure_countdown;

OUT_OF_LINE static void publish(enum memory_kind kind)
{
    int64_t bytes = __atomic_add_fetch(&published[kind].bytes, unpublished[kind], __ATOMIC_RELAXED);
    unpublished[kind] = 0;
    if (bytes > LOAD_RELAXED(published[kind].peak_bytes))
        STORE_RELAXED(published[kind].peak_bytes, bytes);
}

int64_t memory_peak(enum memory_kind kind)
{
    int64_t peak = LOAD_RELAXED(published[kind].peak_bytes), used = memory_used(kind);
    return MAX(peak, used);
}

void memory_count(enum memory_kind kind, int64_t bytes)
{
    unpublished[kind] += bytes;
    if (unlikely(unpublished[kind] > slack || unpublished[kind] < -slack))
        publish(kind);
}

int64_t memory_used(enum memory_kind kind)
{
    int64_t bytes = LOAD_RELAXED(published[kind].bytes) + unpublished[kind];
    return MAX(bytes, 0); /* a free may be published before its allocation is */
}

void memory_count_lazily(void)
{
    slack = MEMORY_SLACK;
}

void memory_publish_counts(void)
{
    for (enum memory_kind kind = 0; kind < MEMORY_KINDS; kind++)
        if (unpublished[kind])
            publish(kind);
}

int64_t memory_hole_bytes(void)
{
    uint64_t refresh = 1;
    size_t active = 0, allocated = 0, size = sizeof active;
    if (mallctl) {
        mallctl("epoch", NULL, NULL, &refresh, sizeof refresh);
        mallctl("stats.active", &active, &size, NULL, 0);
        mallctl("stats.allocated", &allocated, &size, NULL, 0);
    }
    return (int64_t)(active - MIN(allocated, active));
}

void memory_pack_tightly(bool on)
{
    if (mallctl)
        mallctl("thread.tcache.enabled", NULL, NULL, &(bool){!on}, sizeof(bool));
}

uint64_t memory_fail_at(uint64_t nth)
{
    uint64_t left = failure_countdown;
    failure_countdown = nth;
    return left;
}

bool memory_should_fail(void)
{
    return unlikely(failure_countdown) && --failure_countdown == 0;
}

size_t memory_size(const void *block)
{
    return malloc_usable_size((void *)block);
}

static void *counted(enum memory_kind kind, void *block)
{
    if (block)
        memory_count(kind, (int64_t)malloc_usable_size(block));
    return block;
}

OUT_OF_LINE void *memory_alloc(enum memory_kind kind, size_t size)
{
    return memory_should_fail() ? NULL : counted(kind, malloc(MAX(size, 1)));
}

OUT_OF_LINE void *memory_zalloc(enum memory_kind kind, size_t size)
{
    return memory_should_fail() ? NULL : counted(kind, calloc(1, MAX(size, 1)));
}

OUT_OF_LINE void *memory_alloc_aligned(enum memory_kind kind, size_t size)
{
    return memory_should_fail() ? NULL : counted(kind, aligned_alloc(CACHE_LINE, size));
}

OUT_OF_LINE void *memory_realloc(enum memory_kind kind, void *block, size_t size)
{
    size_t old_size = block ? memory_size(block) : 0;
    void *moved = memory_should_fail() ? NULL : realloc(block, MAX(size, 1));
    if (moved)
        memory_count(kind, (int64_t)malloc_usable_size(moved) - (int64_t)old_size);
    return moved;
}

OUT_OF_LINE void memory_free(enum memory_kind kind, void *block)
{
    if (!block)
        return;
    memory_count(kind, -(int64_t)memory_size(block));
    free(block);
}
