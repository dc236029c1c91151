/* Counted allocation, for everything but items (core/store/heap). Any thread may call it, and any
 * thread may free what another allocated. Every allocation can fail, and returns NULL then. */
#pragma once

#include "core/base/base.h"

enum memory_kind {
    MEMORY_DATA,    /* the keyspace: counts against maxmemory, and eviction frees it */
    MEMORY_BUFFERS, /* connections, requests, replies and other working memory */
    MEMORY_KINDS,
    /* Counts as MEMORY_DATA, but is kept apart from the values, as nothing would move it. */
    MEMORY_PINNED = MEMORY_KINDS + MEMORY_DATA,
};

/* A block starts on a multiple of 8. */
MUST_CHECK void *memory_alloc(enum memory_kind kind, size_t size);
MUST_CHECK void *memory_zalloc(enum memory_kind kind, size_t size);
/* Starts on a cache line; `size` is a multiple of one. Not zeroed. */
MUST_CHECK void *memory_alloc_aligned(enum memory_kind kind, size_t size);
/* On failure the old block stays as it was. */
MUST_CHECK void *memory_realloc(enum memory_kind kind, void *block, size_t size);
void memory_free(enum memory_kind kind, void *block);
/* The block's real size, all of which may be used. */
size_t memory_size(const void *block);

/* Counts memory that comes from elsewhere. */
void memory_count(enum memory_kind kind, int64_t bytes);
/* Exact for this thread; each other polling core may be off by MEMORY_SLACK. */
int64_t memory_used(enum memory_kind kind);
int64_t memory_peak(enum memory_kind kind);

enum { MEMORY_SLACK = 32 * 1024 };

/* Lets this thread keep up to MEMORY_SLACK uncounted, so that it rarely writes a shared line. */
void memory_count_lazily(void);
void memory_publish_counts(void);

/* Grows with what this thread allocates, in steps of MEMORY_SLACK or more. Its reader resets it. */
extern _Thread_local int64_t memory_recently_allocated;
/* How much of the keyspace's memory has ever been freed to the system's allocator. */
int64_t memory_freed_to_allocator(void);

struct sized_block {
    void *start;
    size_t size;
};

/* Takes the system allocator's place for MEMORY_DATA of up to `size_max` bytes. */
struct memory_source {
    const char *start; /* of the addresses that it gives out */
    size_t length, size_max;
    struct sized_block (*allocate)(size_t size);
    size_t (*release)(void *block); /* returns its size */
    size_t (*size_of)(const void *block);
};

/* While no other thread allocates, and no block of the last one is in use. All zero is none. */
void memory_set_data_source(struct memory_source new_source);
bool memory_is_from_source(const void *block);

/* For tests: this thread's nth allocation from now (1 is the next) fails; 0 cancels. Returns
 * what was left of the previous countdown. */
uint64_t memory_fail_at(uint64_t nth);
/* Steps that countdown. True if this allocation is the one to fail. */
bool memory_should_fail(void);
