/* What a stream remembers for idempotent XADD: the recent idempotent IDs of each producer, and the
 * entry that each of them added. An idempotent ID expires a fixed time after its entry's timestamp.
 * That follows from the clock alone, so expiry is not logged. */
#pragma once

#include <urcu/list.h>

#include "core/types/streams/names.h"
#include "core/types/streams/xstream.h"

/* Producers and their idempotent IDs point at each other, so both are MEMORY_PINNED. */
struct producer {
    struct named named;
    struct btree ids;              /* never empty */
    struct cds_list_head in_order; /* in the order of addition */
};

struct idempotent_id {
    struct named named;
    struct entry_id entry;
    struct producer *producer;
    struct cds_list_head in_producer;
};

struct producers {
    struct btree table;
    struct btree by_entry; /* every idempotent ID, in order of expiry */
    uint64_t added_count, duplicate_count;
    size_t object_bytes;
};

/* Creates `stream->producers` if it is missing. */
MUST_CHECK bool producers_open(struct xstream *stream);

/* Finds an idempotent ID, even if it has expired. */
struct idempotent_id *producers_find(const struct xstream *stream, struct bytes producer,
                                     struct bytes name);
/* Adds an idempotent ID that is absent. Returns NULL if memory has run out. */
MUST_CHECK struct idempotent_id *producers_add(struct xstream *stream, struct bytes producer,
                                               struct bytes name, struct entry_id entry);
void producers_remove(struct xstream *stream, struct idempotent_id *id);
/* Removes the producer's oldest idempotent ID if it has too many. */
void producers_enforce_count(struct xstream *stream, struct producer *producer);

/* Returns the last millisecond in which the idempotent ID of that entry is remembered. */
int64_t producers_deadline_ms(const struct xstream *stream, struct entry_id entry);
/* Returns the earliest deadline, or 0 if there is none. */
int64_t producers_first_deadline_ms(const struct xstream *stream);
/* Removes up to `most` expired idempotent IDs. */
void producers_expire(struct xstream *stream, int64_t now_ms, size_t most);

/* Forgets all producers, and frees them lazily. The counters stay. */
MUST_CHECK bool producers_clear(struct xstream *stream);
/* Frees parts of the object, and the object itself when it returns true. */
bool producers_free_some(struct producers *producers, size_t *budget);

/* Derives the idempotent ID of IDMPAUTO from an entry's fields, whatever their order. */
struct bytes producers_hash_fields(uint64_t out[static 2], const struct bytes *fields,
                                   size_t field_count);
