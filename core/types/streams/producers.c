#include "core/types/streams/producers.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/store/heap/lazy_free.h"

/* Several idempotent IDs can name one entry, so the address is part of the key. */
struct expiry_record {
    struct entry_id entry;
    uint64_t address;
};

static struct expiry_record expiry_record_of(const struct idempotent_id *id)
{
    return (struct expiry_record){id->entry, (uintptr_t)id};
}

static struct idempotent_id *first_to_expire(const struct producers *producers)
{
    struct btree_cursor cursor;
    const struct expiry_record *first =
        producers ? btree_first(&producers->by_entry, &cursor) : NULL;
    return first ? (struct idempotent_id *)(uintptr_t)first->address : NULL; // NOLINT: see above
}

static struct producers *new_producers(void)
{
    struct producers *producers = memory_alloc(MEMORY_DATA, sizeof *producers);
    if (producers)
        *producers = (struct producers){
            .table = NAME_TABLE, .by_entry = BTREE_OF(struct expiry_record, struct expiry_record)};
    return producers;
}

bool producers_open(struct xstream *stream)
{
    return stream->producers || (stream->producers = new_producers());
}

struct idempotent_id *producers_find(const struct xstream *stream, struct bytes producer,
                                     struct bytes name)
{
    const struct producer *found =
        stream->producers ? names_find(&stream->producers->table, producer) : NULL;
    return found ? names_find(&found->ids, name) : NULL;
}

static void *add_object(struct producers *producers, struct btree *table, size_t size,
                        struct bytes name)
{
    void *object = names_add(table, MEMORY_PINNED, size, name);
    if (object)
        producers->object_bytes += memory_size(object) + sizeof(struct name_record);
    return object;
}

static void remove_object(struct producers *producers, struct btree *table, void *object)
{
    producers->object_bytes -= memory_size(object) + sizeof(struct name_record);
    names_remove(table, object);
    memory_free(MEMORY_PINNED, object);
}

static void remove_if_idle(struct producers *producers, struct producer *producer)
{
    if (producer->ids.count == 0)
        remove_object(producers, &producers->table, producer);
}

static void remove_id(struct producers *producers, struct idempotent_id *id)
{
    struct producer *producer = id->producer;
    struct expiry_record record = expiry_record_of(id);
    btree_remove(&producers->by_entry, &record);
    cds_list_del(&id->in_producer);
    remove_object(producers, &producer->ids, id);
    remove_if_idle(producers, producer);
}

static struct producer *open_producer(struct producers *producers, struct bytes name)
{
    struct producer *producer = names_find(&producers->table, name);
    if (!producer &&
        (producer = add_object(producers, &producers->table, sizeof *producer, name))) {
        producer->ids = NAME_TABLE;
        CDS_INIT_LIST_HEAD(&producer->in_order);
    }
    return producer;
}

struct idempotent_id *producers_add(struct xstream *stream, struct bytes producer,
                                    struct bytes name, struct entry_id entry)
{
    struct producer *owner =
        producers_open(stream) ? open_producer(stream->producers, producer) : NULL;
    if (!owner)
        return NULL;
    struct idempotent_id *id = add_object(stream->producers, &owner->ids, sizeof *id, name);
    if (!id) {
        remove_if_idle(stream->producers, owner);
        return NULL;
    }
    id->entry = entry;
    id->producer = owner;
    cds_list_add_tail(&id->in_producer, &owner->in_order);
    struct expiry_record record = expiry_record_of(id);
    bool is_new;
    if (btree_insert(&stream->producers->by_entry, &record, &is_new))
        return id;
    remove_id(stream->producers, id);
    return NULL;
}

void producers_remove(struct xstream *stream, struct idempotent_id *id)
{
    remove_id(stream->producers, id);
}

void producers_enforce_count(struct xstream *stream, struct producer *producer)
{
    if (producer->ids.count > stream->idempotence.count)
        remove_id(stream->producers,
                  cds_list_first_entry(&producer->in_order, struct idempotent_id, in_producer));
}

int64_t producers_deadline_ms(const struct xstream *stream, struct entry_id entry)
{
    return (int64_t)MIN(entry.ms, (uint64_t)INT64_MAX / 2) +
           (int64_t)stream->idempotence.duration_s * 1000 - 1;
}

int64_t producers_first_deadline_ms(const struct xstream *stream)
{
    const struct idempotent_id *first = first_to_expire(stream->producers);
    return first ? producers_deadline_ms(stream, first->entry) : 0;
}

void producers_expire(struct xstream *stream, int64_t now_ms, size_t most)
{
    for (; most > 0; most--) {
        struct idempotent_id *first = first_to_expire(stream->producers);
        if (!first || producers_deadline_ms(stream, first->entry) >= now_ms)
            return;
        remove_id(stream->producers, first);
    }
}

bool producers_free_some(struct producers *producers, size_t *budget)
{
    for (struct idempotent_id *id; (id = first_to_expire(producers)); --*budget) {
        if (*budget == 0)
            return false;
        remove_id(producers, id);
    }
    memory_free(MEMORY_DATA, producers);
    return true;
}

static bool free_step(void *producers, size_t budget)
{
    return producers_free_some(producers, &budget);
}

bool producers_clear(struct xstream *stream)
{
    struct producers *old = stream->producers;
    if (!first_to_expire(old))
        return true;
    struct producers *empty = new_producers();
    if (!empty)
        return false;
    empty->added_count = old->added_count;
    empty->duplicate_count = old->duplicate_count;
    stream->producers = empty;
    lazy_free(free_step, old);
    return true;
}

/* The result is stored in RDB, so it has to be the one that Redis computes. */
OUT_OF_LINE struct bytes producers_hash_fields(uint64_t out[static 2], const struct bytes *fields,
                                               size_t field_count)
{
    uint64_t sums[2] = {0}, parities[2] = {0};
    XXH3_state_t state;
    for (const struct bytes *name = fields; name < fields + 2 * field_count; name += 2) {
        XXH3_128bits_reset(&state);
        XXH3_128bits_update(&state, name->data, name->length);
        XXH3_128bits_update(&state, &(uint64_t){name->length}, sizeof(uint64_t));
        XXH3_128bits_update(&state, name[1].data, name[1].length);
        XXH128_hash_t hash = XXH3_128bits_digest(&state);
        for (int half = 0; half < 2; half++) {
            sums[half] += half ? hash.high64 : hash.low64;
            parities[half] ^= half ? hash.high64 : hash.low64;
        }
    }
    for (int half = 0; half < 2; half++)
        out[half] = sums[half] ^ (parities[!half] << 1 | parities[!half] >> 63);
    return (struct bytes){(const char *)out, 2 * sizeof *out};
}
