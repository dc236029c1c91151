/* The deadlines of a large hash's fields, in order: a treap of the caller's own nodes, whose
 * subtrees know their sizes. So the first, the last and the number that have passed all take
 * logarithmic time, however many die at once, and no change allocates. NULL is an empty tree. */
#pragma once

#include "core/base/base.h"

struct deadline_node {
    struct deadline_node *children[2]; /* earlier, later; ties go by address */
    int64_t deadline_ms;               /* does not change while the node is in a tree */
    uint32_t size;
    uint32_t priority; /* the caller's choice, which clients must be unable to predict */
};

void deadlines_add(struct deadline_node **root, struct deadline_node *node);
void deadlines_remove(struct deadline_node **root, const struct deadline_node *node);

static inline size_t deadlines_count(const struct deadline_node *root)
{
    return root ? root->size : 0;
}

size_t deadlines_count_before(const struct deadline_node *root, int64_t time_ms);

/* NULL if the tree is empty. */
struct deadline_node *deadlines_first(struct deadline_node *root);
struct deadline_node *deadlines_last(struct deadline_node *root);
