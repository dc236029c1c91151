#include "core/types/streams/names.h"

#include <stdlib.h>

#include "core/base/hash.h"

/* The lowest bits of a key tell apart the names that have the same hash. */
enum { KEYS_PER_HASH = 256 };

static uint64_t first_key_of(struct bytes name)
{
    return hash_bytes(name) / 2 / KEYS_PER_HASH * KEYS_PER_HASH;
}

void *names_find(const struct btree *table, struct bytes name)
{
    struct btree_cursor cursor;
    const struct name_record *record;
    if (table->count == 1) {
        record = btree_first(table, &cursor);
        return bytes_equal(name_of(record->object), name) ? record->object : NULL;
    }
    uint64_t key = first_key_of(name);
    for (record = btree_at_least(table, &key, &cursor); record && record->key < key + KEYS_PER_HASH;
         record = btree_next(&cursor))
        if (bytes_equal(name_of(record->object), name))
            return record->object;
    return NULL;
}

void *names_add(struct btree *table, enum memory_kind kind, size_t size, struct bytes name)
{
    struct named *named = name.length <= UINT32_MAX ? memory_alloc(kind, size + name.length) : NULL;
    if (!named)
        return NULL;
    memcpy((char *)memset(named, 0, size) + size, name.data, name.length);
    *named = (struct named){.key = first_key_of(name),
                            .name_offset = (uint32_t)size,
                            .name_length = (uint32_t)name.length};
    struct name_record *record;
    bool is_new;
    do {
        record = btree_insert(table, &named->key, &is_new);
        if (record && is_new)
            return record->object = named;
    } while (record && ++named->key % KEYS_PER_HASH);
    memory_free(kind, named);
    return NULL;
}

void names_remove(struct btree *table, const void *object)
{
    btree_remove(table, &((const struct named *)object)->key);
}

void *names_from(const struct btree *table, uint64_t key)
{
    struct btree_cursor cursor;
    const struct name_record *record = btree_at_least(table, &key, &cursor);
    return record ? record->object : NULL;
}

static int compare_names(const void *a, const void *b)
{
    return bytes_compare(name_of(*(void *const *)a), name_of(*(void *const *)b));
}

void **names_sorted(const struct btree *table)
{
    struct btree_cursor cursor;
    void **objects = memory_alloc(MEMORY_BUFFERS, (table->count + 1) * sizeof *objects);
    if (!objects)
        return NULL;
    size_t count = 0;
    for (const struct name_record *each = btree_first(table, &cursor); each;
         each = btree_next(&cursor))
        objects[count++] = each->object;
    qsort(objects, count, sizeof *objects, compare_names);
    return objects;
}
