/* A general hash table from bytes to the caller's own nodes, for one thread at a time.
 *
 * The caller embeds a `struct dict_node` as the last member of its record, with the key's bytes
 * right after it (dict_record_new does that). Growing and shrinking move a few buckets per change.
 * A bucket is chosen by the top bits of the hash, so a cursor is just a position among the hashes
 * and survives any resize. All zero is an empty dict; it holds no memory while it is empty. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/memory.h"

struct dict_node {
    struct dict_node *next;
    uint32_t hash;
    uint32_t key_length;
};

struct dict {
    struct dict_node **buckets;
    struct dict_node **old_buckets; /* during a resize: the hashes from `moved_below` on */
    uint32_t moved_below;
    uint32_t count;
    uint8_t bits, old_bits;
    uint8_t kind; /* the memory_kind of the buckets */
};

static inline struct bytes dict_key(const struct dict_node *node)
{
    return (struct bytes){(const char *)(node + 1), node->key_length};
}

/* Allocates a zeroed record of `record_size` bytes that ends in a node, and the key after it.
 * Free it with memory_free. */
MUST_CHECK void *dict_record_new(enum memory_kind kind, size_t record_size, struct bytes key);

struct dict_node *dict_find(const struct dict *dict, struct bytes key);
/* Adds a node whose key is set and is not yet in the dict. It can fail only for an empty dict,
 * which must allocate its buckets, or for one that holds 2^32 - 1 nodes. */
MUST_CHECK bool dict_add(struct dict *dict, struct dict_node *node);
void dict_remove(struct dict *dict, struct dict_node *node);

/* Iterates over the dict. Start with cursor 0, and stop when this returns 0. Each call sets `chain`
 * to one bucket, whose nodes are linked by `next` until the dict next changes. A node that is
 * present throughout is seen at least once, and exactly once if the dict does not change. */
uint32_t dict_scan(const struct dict *dict, uint32_t cursor, struct dict_node **chain);

/* Empties the dict. The nodes belong to the caller and are not freed. */
void dict_clear(struct dict *dict);
