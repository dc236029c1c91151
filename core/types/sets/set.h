/* A set: the object of a TYPE_SET item.
 *
 * It takes one of three forms, and only ever moves down this list:
 *
 *     a sorted array of 2-, 4- or 8-byte integers    while it is small and holds nothing else
 *     a pack                                         while it is small
 *     a table (core/store/pack/records.h)
 *
 * A change may move the object, even if it fails, so it takes a `struct set **`; the owner of an
 * item then calls item_set_object. */
#pragma once

#include "core/base/number.h"
#include "core/base/random.h"

struct set;

/* NULL if memory has run out. */
MUST_CHECK struct set *set_new(void);
/* At once, however big; a core that serves clients passes set_free_step to lazy_free. */
void set_free(struct set *set);
bool set_free_step(void *set, size_t budget);

/* NULL if memory has run out. */
MUST_CHECK struct set *set_copy(const struct set *set);
const char *set_encoding(const struct set *set);
size_t set_memory(const struct set *set);
uint32_t set_move_parts(void *set, uint32_t cursor);

/* The quick way to combine two or more small sets of integers, each with the result so far; `keep`
 * is as in core/types/sets/integers.h. NULL if they or the result are no such sets, or without
 * memory. */
MUST_CHECK struct set *set_merge_integers(const struct set *const *sets, size_t count,
                                          unsigned keep);

size_t set_count(const struct set *set);
bool set_contains(const struct set *set, struct bytes member);

enum set_outcome { SET_FAILED, SET_ADDED, SET_PRESENT };

/* If memory runs out the content is as it was. The member does not lie within the set. */
MUST_CHECK enum set_outcome set_add(struct set **set, struct bytes member);
/* False if there was no such member. */
bool set_remove(struct set **set, struct bytes member);

/* The member's bytes last only as long as the visit. */
typedef void set_visitor(struct bytes member, void *context);

/* A walk starts at cursor 0 and is over when this returns 0. Each call visits a few members, or all
 * of a small set. The guarantees are records_scan's. */
uint32_t set_scan(const struct set *set, uint32_t cursor, set_visitor *visit, void *context);
/* A whole walk. */
void set_visit(const struct set *set, set_visitor *visit, void *context);

/* Visits one member at random. The set is not empty. */
void set_pick(const struct set *set, struct random *random, set_visitor *visit, void *context);
/* Whether that takes constant time. */
bool set_picks_quickly(const struct set *set);
/* The same as set_pick, and then removes the member. */
void set_pop(struct set **set, struct random *random, set_visitor *visit, void *context);
