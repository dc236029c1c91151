/* Prefetches the parts of collections that a batch of requests will read, so that the cache misses
 * overlap (core/engine/client/lookahead.h). That is a listpack's content, or the path to one record
 * of a hash table.
 *
 * It holds no lock, so what it takes for a collection may be any memory. It therefore trusts
 * nothing that it reads, and reads only within the arena, whose addresses are always mapped. */
#pragma once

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
