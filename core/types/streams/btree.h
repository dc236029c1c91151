/* A B+tree of fixed-size records, from which all of a stream's indexes are made.
 *
 * A record is a struct of 64-bit words. Its first words are its key, the most significant first.
 * Records are stored in the leaves and move when the tree changes, so a change invalidates every
 * cursor and every pointer to a record. Nothing points back at a `struct btree`, so it may move.
 *
 * Records that are added in ascending order leave the pages full. A small tree is one small page,
 * and an empty tree holds no memory. Removal never allocates. */
#pragma once

#include "core/base/base.h"

enum { BTREE_KEY_WORDS_MAX = 3, BTREE_HEIGHT_MAX = 12 };

struct btree_page {
    uint32_t count, capacity; /* in slots */
    uint64_t words[];
};

struct btree {
    struct btree_page *root;
    uint64_t count;
    uint32_t page_count;
    uint8_t key_words, record_words, height;
};

#define BTREE_OF(record_type, key_type)                                                            \
    ((struct btree){.key_words = sizeof(key_type) / sizeof(uint64_t),                              \
                    .record_words = sizeof(record_type) / sizeof(uint64_t)})

struct btree_cursor {
    const struct btree *tree;
    struct btree_step {
        struct btree_page *page;
        uint32_t at;
    } path[BTREE_HEIGHT_MAX]; /* from the leaf up */
};

/* These functions return a record and place the cursor at it, or return NULL if there is none. */
void *btree_first(const struct btree *tree, struct btree_cursor *cursor);
void *btree_last(const struct btree *tree, struct btree_cursor *cursor);
void *btree_find(const struct btree *tree, const void *key, struct btree_cursor *cursor);
void *btree_at_least(const struct btree *tree, const void *key, struct btree_cursor *cursor);
void *btree_at_most(const struct btree *tree, const void *key, struct btree_cursor *cursor);
void *btree_next(struct btree_cursor *cursor);
void *btree_previous(struct btree_cursor *cursor);

/* Returns how many records, starting with the cursor's, are adjacent in memory. */
size_t btree_adjacent(const struct btree_cursor *cursor);

/* Returns the record with that key, and adds it if it is absent. The caller fills in the rest of a
 * new record. Returns NULL if memory has run out. */
MUST_CHECK void *btree_insert(struct btree *tree, const void *key, bool *is_new);
/* Removes the record with that key, if there is one. */
void btree_remove(struct btree *tree, const void *key);
/* Removes `count` adjacent records, starting with the cursor's. */
void btree_remove_at(struct btree *tree, struct btree_cursor *cursor, size_t count);

/* Removes a leaf's records for each unit of the budget. Returns true once the tree is empty. */
bool btree_clear_some(struct btree *tree, size_t *budget);
/* Defragments the pages on the cursor's path, and returns the new address of its record. */
void *btree_move_pages(struct btree *tree, struct btree_cursor *cursor);
size_t btree_memory(const struct btree *tree);
