/* The order of a large sorted set: a B+tree whose branches count what is below them, so that a rank
 * costs what a search does. It points to members, and does not own them. All zero is empty. */
#pragma once

#include "core/base/dict.h"
#include "core/zsets/order.h"

struct zset_member {
    double score;
    struct dict_node node; /* the member's bytes follow */
};

struct zset_tree {
    struct zset_node *root;
    size_t node_bytes;
    unsigned height; /* of the root; a leaf's is 0 */
};

typedef void zset_member_release(struct zset_member *member, void *context);

/* How many entries are below the cut. */
size_t zset_tree_rank(const struct zset_tree *tree, const struct zset_cut *cut);

/* Both enter the member under that score, and leave the member's own for the caller to set. */
MUST_CHECK bool zset_tree_add(struct zset_tree *tree, struct zset_member *member, double score);
MUST_CHECK bool zset_tree_rescore(struct zset_tree *tree, struct zset_member *member, double score);

/* The entries exist. */
void zset_tree_remove(struct zset_tree *tree, const struct zset_member *member);
void zset_tree_remove_ranks(struct zset_tree *tree, size_t rank, size_t count,
                            zset_member_release *release, void *context);
bool zset_tree_visit(const struct zset_tree *tree, size_t rank, size_t count,
                     enum zset_direction direction, zset_visitor *visit, void *context);

/* Moves a leaf, the branches above it and its members, which `members` holds too, if they are in
 * draining pages (core/heap/blocks.h). A walk starts and ends at cursor 0. */
uint32_t zset_tree_move_some(struct zset_tree *tree, struct dict *members, uint32_t cursor);
