/* Tables of named objects: consumer groups, consumers, producers and idempotent IDs. A table is a
 * B+tree that is keyed by a hash of the name, so a walk can resume from a key after any change.
 *
 * An object is one block that starts with a `struct named` and ends with its name. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/memory.h"
#include "core/types/streams/btree.h"

struct named {
    uint64_t key; /* below UINT64_MAX */
    uint32_t name_offset, name_length;
};

struct name_record {
    uint64_t key;
    void *object;
};

#define NAME_TABLE BTREE_OF(struct name_record, uint64_t)

static inline struct bytes name_of(const void *object)
{
    const struct named *named = object;
    return (struct bytes){(const char *)object + named->name_offset, named->name_length};
}

void *names_find(const struct btree *table, struct bytes name);
/* Adds a zeroed object of `size` bytes, whose name must be new. Returns NULL if memory has run
 * out. */
MUST_CHECK void *names_add(struct btree *table, enum memory_kind kind, size_t size,
                           struct bytes name);
/* Removes the object from the table without freeing it. */
void names_remove(struct btree *table, const void *object);

/* Returns the first object whose key is at least `key`, or NULL. */
void *names_from(const struct btree *table, uint64_t key);

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments form a declaration
#define FOR_EACH_NAMED(type, each, table)                                                          \
    for (type *each = names_from(table, 0); each; each = names_from(table, (each)->named.key + 1))
// NOLINTEND(bugprone-macro-parentheses)

/* Returns an array of all the objects in order of name, or NULL if memory has run out. Free it as
 * MEMORY_BUFFERS. */
MUST_CHECK void **names_sorted(const struct btree *table);
