/* A set: the object of a TYPE_SET item.
 *
 * It takes one of three forms, and only ever moves down this list:
 *
 *     a sorted array of 2-, 4- or 8-byte integers    while it is small and holds nothing else
 *     a listpack                                     while it is small
 *     a table (core/store/pack/records.h)
 *
 * A change may move the object, even if it fails, so it takes a `struct set **`; the owner of an
 * item then calls item_set_object. */
#pragma once

#include "core/base/number.h"
#include "core/base/random.h"

struct set;

/* Returns NULL if memory has run out. */
MUST_CHECK struct set *set_new(void);
/* Frees the set synchronously, whatever its size. A core that serves clients passes set_free_step
 * to lazy_free instead. */
void set_free(struct set *set);
bool set_free_step(void *set, size_t budget);

/* Returns NULL if memory has run out. */
MUST_CHECK struct set *set_copy(const struct set *set);
const char *set_encoding(const struct set *set);
size_t set_memory(const struct set *set);
uint32_t set_move_parts(void *set, uint32_t cursor);

/* The fast path for combining two or more intsets, each with the result so far. `keep` is as in
 * core/types/sets/integers.h. Returns NULL if an operand or the result is not an intset, or if
 * memory runs out. */
MUST_CHECK struct set *set_merge_integers(const struct set *const *sets, size_t count,
                                          unsigned keep);

size_t set_count(const struct set *set);
bool set_contains(const struct set *set, struct bytes member);

enum set_outcome { SET_FAILED, SET_ADDED, SET_PRESENT };

/* If memory runs out, the content is unchanged. The member must not point into the set. */
MUST_CHECK enum set_outcome set_add(struct set **set, struct bytes member);
/* Returns false if there was no such member. */
bool set_remove(struct set **set, struct bytes member);

/* The member's bytes last only as long as the visit. */
typedef void set_visitor(struct bytes member, void *context);

/* A scan starts at cursor 0 and is complete when this returns 0. Each call visits a few members, or
 * all members of a small set. It gives the same guarantees as records_scan. */
uint32_t set_scan(const struct set *set, uint32_t cursor, set_visitor *visit, void *context);
/* Visits every member. */
void set_visit(const struct set *set, set_visitor *visit, void *context);

/* Visits one member at random. The set is not empty. */
void set_pick(const struct set *set, struct random *random, set_visitor *visit, void *context);
/* Whether set_pick takes constant time. */
bool set_picks_quickly(const struct set *set);
/* Visits one member at random, and then removes it. The set must not be empty. */
void set_pop(struct set **set, struct random *random, set_visitor *visit, void *context);
