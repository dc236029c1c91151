/* Memory allocation with accounting, for everything except items (core/store/heap). Any thread may
 * allocate, and any thread may free what another allocated. Every allocation can fail, and then
 * returns NULL. */
#pragma once

#include "core/base/base.h"

enum memory_kind {
    MEMORY_DATA,    /* the keyspace: counts against maxmemory, and eviction frees it */
    MEMORY_BUFFERS, /* working memory */
    /* The working memory that clients hold, such as requests, replies and subscriptions. It counts
     * against maxmemory-clients, and memory_used includes it in MEMORY_BUFFERS too. */
    MEMORY_CLIENTS,
    MEMORY_KINDS,
    /* Counts as MEMORY_DATA, but is allocated apart from the values, because defragmentation cannot
     * move it. */
    MEMORY_PINNED = MEMORY_KINDS + MEMORY_DATA,
};

/* Blocks are aligned to 8 bytes. */
MUST_CHECK void *memory_alloc(enum memory_kind kind, size_t size);
MUST_CHECK void *memory_zalloc(enum memory_kind kind, size_t size);
/* Returns an uninitialised block aligned to a cache line. `size` is a multiple of CACHE_LINE. */
MUST_CHECK void *memory_alloc_aligned(enum memory_kind kind, size_t size);
/* On failure the old block stays as it was. */
MUST_CHECK void *memory_realloc(enum memory_kind kind, void *block, size_t size);
void memory_free(enum memory_kind kind, void *block);
/* Allocates, resizes or frees (if `size` is 0) a MEMORY_BUFFERS block whose owner keeps its size.
 * It counts the sizes as given, which saves asking the allocator for them, so the block must not be
 * passed to the functions above. Only growth can fail, and it leaves the old block as it was. */
MUST_CHECK void *memory_resize(void *block, size_t old_size, size_t size);
/* Returns the usable size of the block, which may be more than was asked for. */
size_t memory_size(const void *block);

/* Returns the bytes that a MEMORY_DATA block counts for. */
int64_t memory_data_cost(const void *block);
/* Frees a MEMORY_DATA block whose cost the caller has moved to `kind` with memory_count. */
void memory_free_data_counted_as(enum memory_kind kind, void *block);

/* Accounts for memory that was allocated or freed by other means. */
void memory_count(enum memory_kind kind, int64_t bytes);
/* Returns the bytes in use. The count is exact for the calling thread; each other polling core's
 * share may be off by MEMORY_SLACK. */
int64_t memory_used(enum memory_kind kind);
int64_t memory_peak(enum memory_kind kind);

enum { MEMORY_SLACK = 32 * 1024 };

/* Lets this thread keep up to MEMORY_SLACK bytes unpublished, so that it rarely writes to a shared
 * cache line. */
void memory_count_lazily(void);
void memory_publish_counts(void);

/* The bytes of MEMORY_DATA that this thread has allocated, in steps of MEMORY_SLACK or more. The
 * code that reads it also resets it. */
extern _Thread_local int64_t memory_recently_allocated;
/* Returns the total bytes of keyspace memory ever freed to the system's allocator. */
int64_t memory_freed_to_allocator(void);

struct sized_block {
    void *start;
    size_t size;
};

/* An allocator that replaces the system's for MEMORY_DATA blocks of up to `size_max` bytes. */
struct memory_source {
    const char *start; /* start of the address range that it allocates from */
    size_t length, size_max;
    struct sized_block (*allocate)(size_t size);
    size_t (*release)(void *block); /* returns the block's size */
    size_t (*size_of)(const void *block);
};

/* Installs the source; a zeroed struct removes it. No other thread may be allocating, and no block
 * from the previous source may be in use. */
void memory_set_data_source(struct memory_source new_source);
bool memory_is_from_source(const void *block);

/* For tests: this thread's nth allocation from now (1 is the next) fails; 0 cancels. Returns
 * what was left of the previous countdown. */
uint64_t memory_fail_at(uint64_t nth);
/* Advances the countdown of memory_fail_at. Returns true if this allocation must fail. */
bool memory_should_fail(void);
