/* Prefetches the parts of collections that a batch of requests will read, so that the cache misses
 * overlap (core/engine/client/lookahead.h). That is a listpack's content, or the path to one record
 * of a hash table.
 *
 * It holds no lock, so what it takes for a collection may be any memory. It therefore trusts
 * nothing that it reads, and reads only within the arena, whose addresses are always mapped. */
#pragma once

#include "core/base/memory.h"
#include "core/store/pack/records.h"

/* The offset of `struct records` within the large encodings of hashes, sets and sorted sets. */
enum { COLLECTION_RECORDS_AT = 8 };

struct collection_prefetch {
    const void *next;    /* initially the object, whose start has been prefetched */
    struct bytes member; /* the member that the request names; `data` is NULL if none */
    uint64_t tag;
};

/* Overwrites the contents of `guesses`. */
void collections_prefetch(struct collection_prefetch *guesses, size_t count);

/* ---- For a type that has steps of its own. */

/* Copies whole words from an untrusted address, unless it is outside the arena. A read past the
 * arena's end is safe, because the page descriptors are mapped there. */
__attribute__((no_sanitize("address", "thread"))) static inline bool
prefetch_peek(void *out, const void *from, size_t size)
{
    typedef uint64_t __attribute__((may_alias)) word;
    if (!memory_is_from_source(from) || (uintptr_t)from % sizeof(word))
        return false;
    for (size_t i = 0; i < size / sizeof(word); i++)
        ((word *)out)[i] = ((const volatile word *)from)[i];
    return true;
}

static inline const void *prefetch_beyond(const void *start, size_t offset)
{
    return (const void *)((uintptr_t)start + offset); // NOLINT: it may be no pointer
}

/* Runs one step for each guess, keeps those that yield an address, and returns their number. */
static inline size_t prefetch_take_step(struct collection_prefetch *guesses, size_t count,
                                        const void *(*step)(struct collection_prefetch *guess))
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (!(guesses[i].next = step(&guesses[i])))
            continue;
        __builtin_prefetch(guesses[i].next);
        __builtin_prefetch(prefetch_beyond(guesses[i].next, CACHE_LINE - sizeof(uint64_t)));
        guesses[kept++] = guesses[i];
    }
    return kept;
}
