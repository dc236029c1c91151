/* The keys of one partition that a snapshot has dealt with ahead of its cursor: those whose old
 * values it has saved, and those that did not exist at its snapshot point.
 *
 * It is a bitmap with a few bits for each key. A hash's top bits select a word, and six of its tag
 * bits select a bit. The keys that share a bit are a group. A group is always saved as a whole
 * before its bit is set, so the bitmap is exact. Its pages are allocated when they are first
 * needed. The shard's lock guards it. */
#pragma once

#include "core/store/keyspace/keymap.h"

struct saved_keys {
    uint64_t **pages; /* NULL while no bit is set */
    unsigned word_bits;
};

/* Returns an empty set. With large values it uses more bits, so that fewer keys share one. */
struct saved_keys saved_keys_for(const struct keymap *table, bool has_large_values);
bool saved_keys_has(const struct saved_keys *saved, uint32_t hash);
/* Adds the group of that hash. Returns false if memory has run out. */
MUST_CHECK bool saved_keys_add(struct saved_keys *saved, uint32_t hash);
/* Returns the mask of the hash bits that a group's keys have in common. */
uint32_t saved_keys_group_mask(const struct saved_keys *saved);
void saved_keys_free(struct saved_keys *saved);
