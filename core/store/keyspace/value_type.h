/* What the keyspace needs to know of each type's objects. All of it runs under the shard's lock,
 * but for `free_step`, whose object nobody else can reach. */
#pragma once

#include "core/store/heap/lazy_free.h"
#include "core/store/keyspace/item.h"

struct key;

struct value_type {
    lazy_free_step *free_step;
    /* NULL if memory has run out. */
    void *(*copy)(void *object);
    /* Under the name that OBJECT ENCODING gives the nearest thing in Redis. */
    const char *(*encoding)(const void *object);
    /* In bytes; may be an estimate, so as to take constant time. */
    size_t (*memory)(const void *object);
    /* Of a collection: moves a few of the blocks that the object leads to
     * (core/store/heap/blocks.h), and returns the next cursor. A walk starts and ends at 0; any
     * cursor is safe. */
    uint32_t (*move_parts)(void *object, uint32_t cursor);

    /* The rest is for types whose parts have deadlines, and otherwise NULL. Such a type calls
     * key_schedule whenever its first deadline becomes earlier. */
    int64_t (*first_deadline_ms)(const void *object); /* 0 for none */
    bool (*all_parts_are_expired)(const void *object, int64_t now_ms);
    /* Removes a bounded number of dead parts, and the key with the last one. */
    void (*expire_parts)(struct key *key, int64_t now_ms);
};

extern const struct value_type *value_types[TYPE_COUNT];

#define VALUE_TYPE(type, ...)                                                                      \
    static const struct value_type type##_operations = {__VA_ARGS__};                              \
    AT_LOAD(register_##type)                                                                       \
    {                                                                                              \
        value_types[type] = &type##_operations;                                                    \
    }

/* As TYPE answers. */
const char *type_name(enum item_type type);

/* When the key or a part of it next dies; 0 for never. */
int64_t item_first_deadline_ms(const struct item *item);
bool item_is_expired(const struct item *item, int64_t now_ms);
