/* A list of byte strings. It is read and changed under its key's lock.
 *
 * A short list is a single block, which moves as it grows: whatever takes a `struct list **` may
 * change the pointer, even when it fails, and the key's item must then be told (item_set_object).
 * When memory runs out a function returns false or NULL, and the elements are as they were. */
#pragma once

#include "core/base/bytes.h"

struct list;

enum list_end { LIST_HEAD, LIST_TAIL };

/* `element` lasts until the visitor returns. False ends the walk. */
typedef bool list_visitor(struct bytes element, void *context);

MUST_CHECK struct list *list_new(void);
/* In slices if it is long. Takes NULL. */
void list_free(struct list *list);

size_t list_count(const struct list *list);

MUST_CHECK bool list_push(struct list **list, enum list_end end, struct bytes element);

/* Visits at most `count` elements, from the one at `index` towards that end. False if the visitor
 * ended the walk. */
bool list_visit(const struct list *list, size_t index, size_t count, enum list_end towards,
                list_visitor *visit, void *context);
