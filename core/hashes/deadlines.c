#include "core/hashes/deadlines.h"

enum { EARLIER, LATER };

static inline int side_of(const struct deadline_node *node, const struct deadline_node *other)
{
    return node->deadline_ms != other->deadline_ms ? node->deadline_ms > other->deadline_ms
                                                   : (uintptr_t)node > (uintptr_t)other;
}

/* Parts a tree into what comes before `node` and what after. Returns the size of the former. */
static uint32_t split(struct deadline_node *tree, const struct deadline_node *node,
                      struct deadline_node **earlier, struct deadline_node **later)
{
    if (!tree) {
        *earlier = *later = NULL;
        return 0;
    }
    if (side_of(node, tree) == LATER) {
        uint32_t outside = tree->size - (uint32_t)deadlines_count(tree->children[LATER]);
        *earlier = tree;
        tree->size = outside + split(tree->children[LATER], node, &tree->children[LATER], later);
        return tree->size;
    }
    *later = tree;
    uint32_t moved = split(tree->children[EARLIER], node, earlier, &tree->children[EARLIER]);
    tree->size -= moved;
    return moved;
}

void deadlines_add(struct deadline_node **root, struct deadline_node *node)
{
    struct deadline_node **link = root;
    for (; *link && (*link)->priority > node->priority;
         link = &(*link)->children[side_of(node, *link)])
        (*link)->size++;
    node->size = (uint32_t)deadlines_count(*link) + 1;
    split(*link, node, &node->children[EARLIER], &node->children[LATER]);
    *link = node;
}

void deadlines_remove(struct deadline_node **root, const struct deadline_node *node)
{
    struct deadline_node **link = root;
    for (; *link != node; link = &(*link)->children[side_of(node, *link)])
        (*link)->size--;
    struct deadline_node *parts[2] = {node->children[EARLIER], node->children[LATER]};
    while (parts[EARLIER] && parts[LATER]) {
        int top = parts[LATER]->priority > parts[EARLIER]->priority;
        parts[top]->size += parts[!top]->size;
        *link = parts[top];
        link = &parts[top]->children[!top];
        parts[top] = *link;
    }
    *link = parts[EARLIER] ? parts[EARLIER] : parts[LATER];
}

size_t deadlines_count_before(const struct deadline_node *root, int64_t time_ms)
{
    size_t count = 0;
    while (root) {
        bool is_before = root->deadline_ms < time_ms;
        count += is_before ? deadlines_count(root->children[EARLIER]) + 1 : 0;
        root = root->children[is_before];
    }
    return count;
}

static struct deadline_node *outermost(struct deadline_node *root, int side)
{
    while (root && root->children[side])
        root = root->children[side];
    return root;
}

struct deadline_node *deadlines_first(struct deadline_node *root)
{
    return outermost(root, EARLIER);
}

struct deadline_node *deadlines_last(struct deadline_node *root)
{
    return outermost(root, LATER);
}
