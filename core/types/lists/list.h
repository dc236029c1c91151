/* A list of byte strings. It is read and changed under its key's lock.
 *
 * A short list is a single block, which moves as it grows: whatever takes a `struct list **` may
 * change the pointer, even when it fails, and the key's item must then be told (item_set_object).
 * When memory runs out a function returns false or NULL, and the elements are as they were. */
#pragma once

#include "core/base/number.h"

struct list;

enum list_end { LIST_HEAD, LIST_TAIL };

/* `element` is valid until the visitor returns. Returning false stops the iteration. */
typedef bool list_visitor(struct bytes element, void *context);

MUST_CHECK struct list *list_new(void);
/* Frees a long list incrementally, through lazy_free. `list` may be NULL. */
void list_free(struct list *list);

/* These functions fill the type's row. core/store/keyspace/value_type.h describes them. */
MUST_CHECK struct list *list_copy(const struct list *list);
bool list_free_step(void *list, size_t budget);
const char *list_encoding(const struct list *list);
size_t list_memory(const struct list *list);
uint32_t list_move_parts(void *list, uint32_t cursor);

size_t list_count(const struct list *list);

/* The result is valid until the list next changes, and may point into `scratch`. */
struct bytes list_get(const struct list *list, size_t index, char scratch[static INTEGER_TEXT_MAX]);

/* The element must not point into the list itself. The index of an insertion may equal the
 * count. */
MUST_CHECK bool list_push(struct list **list, enum list_end end, struct bytes element);
MUST_CHECK bool list_insert(struct list **list, size_t index, struct bytes element);
MUST_CHECK bool list_replace(struct list **list, size_t index, struct bytes element);

/* The elements to remove must exist. */
void list_remove(struct list **list, size_t index, size_t count);
void list_pop(struct list **list, enum list_end end, size_t count);
/* Removes up to `most` elements that equal `element`, starting from that end. Returns the number
 * removed. */
size_t list_remove_equal(struct list **list, struct bytes element, enum list_end end, size_t most);

/* Visits at most `count` elements, from the one at `index` towards that end. Returns false if the
 * visitor stopped the iteration. */
bool list_visit(const struct list *list, size_t index, size_t count, enum list_end towards,
                list_visitor *visit, void *context);
