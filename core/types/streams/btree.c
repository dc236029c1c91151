/* A slot of an inner page is a key followed by a pointer to a child, whose records are at least
 * that key. The key of an inner page's first slot is ignored. No page is empty. */
#include "core/types/streams/btree.h"

#include <string.h>

#include "core/base/memory.h"
#include "core/store/heap/blocks.h"

enum { PAGE_BYTES = 1024, FIRST_ROOT_SLOTS = 2 };

static inline size_t slot_words(const struct btree *tree, unsigned level)
{
    return level ? tree->key_words + 1U : tree->record_words;
}

static inline size_t slot_bytes(const struct btree *tree, unsigned level)
{
    return slot_words(tree, level) * sizeof(uint64_t);
}

static inline uint64_t *slot_at(const struct btree *tree, unsigned level, struct btree_page *page,
                                size_t at)
{
    return page->words + at * slot_words(tree, level);
}

static inline struct btree_page *child_at(const struct btree *tree, struct btree_page *page,
                                          size_t at)
{
    struct btree_page *child;
    memcpy(&child, slot_at(tree, 1, page, at) + tree->key_words, sizeof child);
    return child;
}

static void set_child(const struct btree *tree, struct btree_page *page, size_t at,
                      struct btree_page *child)
{
    memcpy(slot_at(tree, 1, page, at) + tree->key_words, &child, sizeof child);
}

static inline void *record_of(const struct btree_cursor *cursor)
{
    return slot_at(cursor->tree, 0, cursor->path[0].page, cursor->path[0].at);
}

/* ---- Searching */

static inline int compare(const uint64_t *a, const uint64_t *b, unsigned words)
{
    for (unsigned i = 0; i < words; i++)
        if (a[i] != b[i])
            return a[i] < b[i] ? -1 : 1;
    return 0;
}

/* Returns the index of the first slot whose key is greater. Most searches end at either end of the
 * page, so those are tried first. */
static inline uint32_t upper_bound(const struct btree *tree, unsigned level,
                                   const struct btree_page *page, const uint64_t *key)
{
    size_t stride = slot_words(tree, level);
    uint32_t low = level > 0, high = page->count;
    if (low == high || compare(page->words + (high - 1) * stride, key, tree->key_words) <= 0)
        return high;
    for (uint32_t at = 1; low < high; at = low + (high - low) / 2) {
        at = MIN(at, high - 1);
        if (compare(page->words + at * stride, key, tree->key_words) <= 0)
            low = at + 1;
        else
            high = at;
    }
    return low;
}

/* Places the cursor at the key's record and returns true, or at the place where it belongs, which
 * may be the end of a leaf. The tree must not be empty. */
static bool descend(const struct btree *tree, const uint64_t *key, struct btree_cursor *cursor)
{
    struct btree_page *page = tree->root;
    cursor->tree = tree;
    for (unsigned level = tree->height - 1U; level > 0; level--) {
        uint32_t at = upper_bound(tree, level, page, key) - 1;
        cursor->path[level] = (struct btree_step){page, at};
        page = child_at(tree, page, at);
    }
    uint32_t at = upper_bound(tree, 0, page, key);
    bool is_found = at > 0 && compare(slot_at(tree, 0, page, at - 1), key, tree->key_words) == 0;
    cursor->path[0] = (struct btree_step){page, at - is_found};
    return is_found;
}

/* Places the cursor at the first or last record below a page of that level. */
static inline void *descend_to_edge(struct btree_cursor *cursor, unsigned level,
                                    struct btree_page *page, bool is_last)
{
    for (;; level--) {
        cursor->path[level] = (struct btree_step){page, is_last ? page->count - 1 : 0};
        if (level == 0)
            return record_of(cursor);
        page = child_at(cursor->tree, page, cursor->path[level].at);
    }
}

void *btree_first(const struct btree *tree, struct btree_cursor *cursor)
{
    cursor->tree = tree;
    return tree->root ? descend_to_edge(cursor, tree->height - 1U, tree->root, false) : NULL;
}

void *btree_last(const struct btree *tree, struct btree_cursor *cursor)
{
    cursor->tree = tree;
    return tree->root ? descend_to_edge(cursor, tree->height - 1U, tree->root, true) : NULL;
}

static void *move_cursor(struct btree_cursor *cursor, bool is_backward)
{
    for (unsigned level = 0; level < cursor->tree->height; level++) {
        struct btree_step *step = &cursor->path[level];
        if (is_backward ? step->at == 0 : step->at + 1 >= step->page->count)
            continue;
        step->at = is_backward ? step->at - 1 : step->at + 1;
        if (level == 0)
            return record_of(cursor);
        return descend_to_edge(cursor, level - 1, child_at(cursor->tree, step->page, step->at),
                               is_backward);
    }
    return NULL;
}

void *btree_next(struct btree_cursor *cursor)
{
    return move_cursor(cursor, false);
}

void *btree_previous(struct btree_cursor *cursor)
{
    return move_cursor(cursor, true);
}

void *btree_find(const struct btree *tree, const void *key, struct btree_cursor *cursor)
{
    return tree->root && descend(tree, key, cursor) ? record_of(cursor) : NULL;
}

void *btree_at_least(const struct btree *tree, const void *key, struct btree_cursor *cursor)
{
    if (!tree->root)
        return NULL;
    descend(tree, key, cursor);
    return btree_adjacent(cursor) ? record_of(cursor) : btree_next(cursor);
}

void *btree_at_most(const struct btree *tree, const void *key, struct btree_cursor *cursor)
{
    if (!tree->root)
        return NULL;
    return descend(tree, key, cursor) ? record_of(cursor) : btree_previous(cursor);
}

size_t btree_adjacent(const struct btree_cursor *cursor)
{
    return cursor->path[0].page->count - cursor->path[0].at;
}

/* ---- Inserting */

static uint32_t full_capacity(const struct btree *tree, unsigned level)
{
    return (uint32_t)((PAGE_BYTES - sizeof(struct btree_page)) / slot_bytes(tree, level));
}

static struct btree_page *new_page(struct btree *tree, unsigned level, uint32_t capacity)
{
    struct btree_page *page =
        memory_alloc(MEMORY_DATA, sizeof *page + capacity * slot_bytes(tree, level));
    if (page) {
        page->count = 0;
        page->capacity = capacity;
        tree->page_count++;
    }
    return page;
}

static void free_page(struct btree *tree, struct btree_page *page)
{
    memory_free(MEMORY_DATA, page);
    tree->page_count--;
}

static inline uint64_t *open_slot(const struct btree *tree, unsigned level, struct btree_page *page,
                                  uint32_t at, const uint64_t *key)
{
    uint64_t *slot = slot_at(tree, level, page, at);
    if (at < page->count)
        memmove(slot + slot_words(tree, level), slot, (page->count - at) * slot_bytes(tree, level));
    page->count++;
    for (unsigned i = 0; i < tree->key_words; i++)
        slot[i] = key[i];
    return slot;
}

/* Enlarges a small root, or puts a new root above a root of full size. */
static bool grow_root(struct btree *tree)
{
    struct btree_page *root = tree->root, *successor;
    unsigned level = tree->height - 1U;
    uint32_t capacity = MIN(2 * root->capacity, full_capacity(tree, level));
    if (capacity > root->capacity) {
        successor =
            memory_realloc(MEMORY_DATA, root, sizeof *root + capacity * slot_bytes(tree, level));
        if (!successor)
            return false;
        successor->capacity = capacity;
    } else {
        if (tree->height == BTREE_HEIGHT_MAX || !(successor = new_page(tree, 1, FIRST_ROOT_SLOTS)))
            return false;
        open_slot(tree, 1, successor, 0, root->words);
        set_child(tree, successor, 0, root);
        tree->height++;
    }
    tree->root = successor;
    return true;
}

static bool is_past_last_record(const struct btree_cursor *cursor)
{
    for (unsigned level = 0; level < cursor->tree->height; level++)
        if (cursor->path[level].at + (level > 0) < cursor->path[level].page->count)
            return false;
    return true;
}

/* Takes one step towards making room in the cursor's leaf: splits the highest of the full pages
 * that lead to it. The tree is valid after each step, so a failure needs no repair. */
OUT_OF_LINE static bool make_room(struct btree *tree, const struct btree_cursor *cursor)
{
    unsigned level = 0;
    while (level + 1 < tree->height &&
           cursor->path[level + 1].page->count == cursor->path[level + 1].page->capacity)
        level++;
    if (level + 1 == tree->height)
        return grow_root(tree);
    struct btree_page *left = cursor->path[level].page;
    struct btree_page *right = new_page(tree, level, left->capacity);
    if (!right)
        return false;
    right->count = is_past_last_record(cursor) ? 1 : left->count / 2;
    left->count -= right->count;
    memcpy(right->words, slot_at(tree, level, left, left->count),
           right->count * slot_bytes(tree, level));
    struct btree_step parent = cursor->path[level + 1];
    open_slot(tree, 1, parent.page, parent.at + 1, right->words);
    set_child(tree, parent.page, parent.at + 1, right);
    return true;
}

void *btree_insert(struct btree *tree, const void *key, bool *is_new)
{
    struct btree_cursor cursor;
    if (!tree->root) {
        if (!(tree->root = new_page(tree, 0, FIRST_ROOT_SLOTS)))
            return NULL;
        tree->height = 1;
    }
    while ((*is_new = !descend(tree, key, &cursor))) {
        struct btree_step leaf = cursor.path[0];
        if (likely(leaf.page->count < leaf.page->capacity)) {
            tree->count++;
            return open_slot(tree, 0, leaf.page, leaf.at, key);
        }
        if (!make_room(tree, &cursor))
            return NULL;
    }
    return record_of(&cursor);
}

/* ---- Removing */

/* Merges the child at `at` into the one before it, if the result has room to spare. */
static bool merge(struct btree *tree, unsigned level, struct btree_page *parent, uint32_t at)
{
    if (at == 0 || at == parent->count)
        return false;
    struct btree_page *left = child_at(tree, parent, at - 1), *right = child_at(tree, parent, at);
    if (left->count + right->count > left->capacity * 3 / 4)
        return false;
    if (level > 0)
        memcpy(right->words, slot_at(tree, 1, parent, at), tree->key_words * sizeof(uint64_t));
    memcpy(slot_at(tree, level, left, left->count), right->words,
           right->count * slot_bytes(tree, level));
    left->count += right->count;
    free_page(tree, right);
    return true;
}

static void shrink_root(struct btree *tree)
{
    while (tree->root && tree->root->count <= (tree->height > 1)) {
        struct btree_page *root = tree->root;
        tree->root = root->count ? child_at(tree, root, 0) : NULL;
        tree->height = root->count ? (uint8_t)(tree->height - 1) : 0;
        free_page(tree, root);
    }
}

void btree_remove_at(struct btree *tree, struct btree_cursor *cursor, size_t count)
{
    DEBUG_ASSERT(cursor->tree == tree && count <= btree_adjacent(cursor));
    tree->count -= count;
    for (unsigned level = 0;; level++, count = 1) {
        struct btree_page *page = cursor->path[level].page;
        uint32_t at = cursor->path[level].at;
        page->count -= (uint32_t)count;
        if (at < page->count)
            memmove(slot_at(tree, level, page, at), slot_at(tree, level, page, at + count),
                    (page->count - at) * slot_bytes(tree, level));
        if (level + 1 == tree->height)
            break;
        struct btree_step *parent = &cursor->path[level + 1];
        if (page->count == 0)
            free_page(tree, page);
        else if (page->count >= page->capacity / 2 ||
                 (!merge(tree, level, parent->page, parent->at) &&
                  !merge(tree, level, parent->page, ++parent->at)))
            break;
    }
    shrink_root(tree);
}

void btree_remove(struct btree *tree, const void *key)
{
    struct btree_cursor cursor;
    if (btree_find(tree, key, &cursor))
        btree_remove_at(tree, &cursor, 1);
}

bool btree_clear_some(struct btree *tree, size_t *budget)
{
    struct btree_cursor cursor;
    for (; *budget > 0 && btree_first(tree, &cursor); --*budget)
        btree_remove_at(tree, &cursor, btree_adjacent(&cursor));
    return !tree->root;
}

/* ---- Memory */

void *btree_move_pages(struct btree *tree, struct btree_cursor *cursor)
{
    unsigned level = tree->height - 1U;
    cursor->path[level].page = tree->root = blocks_move(tree->root);
    for (; level > 0; level--) {
        struct btree_step *child = &cursor->path[level - 1];
        child->page = blocks_move(child->page);
        set_child(tree, cursor->path[level].page, cursor->path[level].at, child->page);
    }
    return record_of(cursor);
}

size_t btree_memory(const struct btree *tree)
{
    return tree->root ? (tree->page_count - 1) * (size_t)PAGE_BYTES + memory_size(tree->root) : 0;
}
