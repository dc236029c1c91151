/* A list of byte strings. It is read and changed under its key's lock.
 *
 * A short list is a single block, which moves as it grows: whatever takes a `struct list **` may
 * change the pointer, even when it fails, and the key's item must then be told (item_set_object).
 * When memory runs out a function returns false or NULL, and the elements are as they were. */
#pragma once

#include "core/base/number.h"

struct list;

enum list_end { LIST_HEAD, LIST_TAIL };

/* `element` lasts until the visitor returns. False ends the walk. */
typedef bool list_visitor(struct bytes element, void *context);

MUST_CHECK struct list *list_new(void);
/* In slices if it is long. Takes NULL. */
void list_free(struct list *list);

/* These functions fill the type's row. core/store/keyspace/value_type.h describes them. */
MUST_CHECK struct list *list_copy(const struct list *list);
bool list_free_step(void *list, size_t budget);
const char *list_encoding(const struct list *list);
size_t list_memory(const struct list *list);
uint32_t list_move_parts(void *list, uint32_t cursor);

size_t list_count(const struct list *list);

/* Valid until the list next changes. It may lie in `scratch`. */
struct bytes list_get(const struct list *list, size_t index, char scratch[static INTEGER_TEXT_MAX]);

/* No element may lie within the list itself. An insertion's index may be the count. */
MUST_CHECK bool list_push(struct list **list, enum list_end end, struct bytes element);
MUST_CHECK bool list_insert(struct list **list, size_t index, struct bytes element);
MUST_CHECK bool list_replace(struct list **list, size_t index, struct bytes element);

/* The elements exist. */
void list_remove(struct list **list, size_t index, size_t count);
void list_pop(struct list **list, enum list_end end, size_t count);
/* Up to `most` of them, those nearest to that end first. Returns how many. */
size_t list_remove_equal(struct list **list, struct bytes element, enum list_end end, size_t most);

/* Visits at most `count` elements, from the one at `index` towards that end. False if the visitor
 * ended the walk. */
bool list_visit(const struct list *list, size_t index, size_t count, enum list_end towards,
                list_visitor *visit, void *context);
