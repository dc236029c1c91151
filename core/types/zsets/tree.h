/* The order of a large sorted set, or of a large hash's deadlines: a B+tree whose branches count
 * what is below them, so that a rank costs what a search does. It points to members, and does not
 * own them. All zero is empty. */
#pragma once

#include "core/store/pack/records.h"
#include "core/types/zsets/order.h"

/* A record follows it. */
struct zset_member {
    double score;
};

static inline struct zset_member *zset_member_of(struct record *record)
{
    return (struct zset_member *)(void *)record - 1;
}

static inline struct record *zset_member_record(const struct zset_member *member)
{
    return (struct record *)(member + 1);
}

struct zset_tree {
    struct zset_node *root;
    size_t node_bytes;
    uint32_t count;
    unsigned height;         /* of the root; a leaf's is 0 */
    bool ties_go_by_address; /* instead of by name, which spares reading the members */
};

typedef void zset_member_release(struct zset_member *member, void *context);

/* 0 if it is empty. */
double zset_tree_lowest_score(const struct zset_tree *tree);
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

/* Drops up to `budget` entries without reading their members, and is true once it is empty. */
bool zset_tree_free_step(struct zset_tree *tree, size_t budget);

/* Moves a leaf and the branches above it, if they are in draining pages (core/store/heap/blocks.h);
 * and its members, if `records` holds them. A walk starts and ends at cursor 0. In between the
 * cursor is how many of the lowest entries are left. */
uint32_t zset_tree_move_some(struct zset_tree *tree, struct records *records, uint32_t cursor);
