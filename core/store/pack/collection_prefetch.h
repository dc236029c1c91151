/* Brings what a batch of requests will read of collections into the cache, so that their misses
 * overlap (core/engine/client/lookahead.h): a pack's content, or the way to one record of a table.
 *
 * It holds no lock, and what it takes for a collection may be anything. So it believes nothing, and
 * reads only within the arena, whose addresses are always mapped. */
#pragma once

#include "core/store/pack/records.h"

/* How the large forms of hashes, sets and sorted sets start. */
enum { COLLECTION_RECORDS_AT = 8 };

struct collection_prefetch {
    const void *next;    /* at first the object, whose start has been asked for */
    struct bytes member; /* that the request names; its data is NULL if there is none */
    uint64_t tag;
};

/* The guesses are used up. */
void collections_prefetch(struct collection_prefetch *guesses, size_t count);
