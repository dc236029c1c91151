/* An item: one key, its value and its deadline, in one heap slot.
 *
 *     header (8)   [lengths (8)]   [times (24)]   key   value
 *
 * A short key with a short value needs only the header. `lengths` is there when either outgrows
 * its header field, and `times` when the item has a soft TTL or a deadline past the year 2248. A
 * very long key, a large string and a collection live elsewhere, and the item holds a pointer.
 *
 * Once an item is in a table, its key and an inline value never change, and any core may read them
 * under RCU. The header and `times` change atomically, under the shard's lock (but for `heat`,
 * which readers raise). A pointed-to value is read and changed only under the lock. An item may be
 * moved whenever its shard is unlocked, so no pointer to one outlives a command. */
#pragma once

#include "core/base/blob.h"
#include "core/store/keyspace/type_list.h"

/* The header's fields: where each starts, from the lowest bit up. */
enum {
    ITEM_VALUE_LENGTH_SHIFT = 0,
    ITEM_KEY_LENGTH_SHIFT = 7,
    ITEM_FORM_SHIFT = 13, /* an item_type with a pointed-to value, or ITEM_FORM_INLINE */
    ITEM_HAS_TIMES_SHIFT = 16,
    ITEM_EPOCH_SHIFT = 17, /* see core/store/keyspace/change.h */
    ITEM_USAGE_SHIFT = 18, /* see core/store/eviction */
    ITEM_DEADLINE_SHIFT = 21,

    ITEM_VALUE_LENGTH_MASK = 127,
    ITEM_KEY_LENGTH_MASK = 63, /* all ones: see `lengths` */
    ITEM_FORM_MASK = 7,
    ITEM_USAGE_MASK = 7,

    ITEM_FORM_INLINE = 7,
    /* Any key and value within these fit in a slot, so a clone of an inline string is inline. */
    ITEM_INLINE_KEY_MAX = 512,
    ITEM_INLINE_VALUE_MAX = 3544,
};
#define ITEM_FAR_DEADLINE ((int64_t)(UINT64_MAX >> ITEM_DEADLINE_SHIFT)) /* see `times` */

struct item {
    uint64_t header;
};

struct item_lengths {
    uint32_t key, value;
};

/* All are Unix times, and 0 means none. A key is alive through its deadline's millisecond. */
struct item_times {
    int64_t deadline_ms;
    int64_t stale_ms;
    int64_t recompute_ms; /* a duration: how long a recompute may take, as measured or ruled */
};
static_assert(sizeof(struct item_lengths) == 8 && sizeof(struct item_times) == 24, "see above");

static inline unsigned item_field(const struct item *item, unsigned shift, unsigned mask)
{
    return (unsigned)(LOAD_RELAXED(item->header) >> shift) & mask;
}

static inline bool item_is_inline(const struct item *item)
{
    return item_field(item, ITEM_FORM_SHIFT, ITEM_FORM_MASK) == ITEM_FORM_INLINE;
}

static inline enum item_type item_type(const struct item *item)
{
    unsigned form = item_field(item, ITEM_FORM_SHIFT, ITEM_FORM_MASK);
    return form == ITEM_FORM_INLINE ? TYPE_STRING : (enum item_type)form;
}

struct item_times item_times(const struct item *item);

static inline int64_t item_deadline_ms(const struct item *item)
{
    int64_t deadline_ms = (int64_t)(LOAD_RELAXED(item->header) >> ITEM_DEADLINE_SHIFT);
    return unlikely(deadline_ms == ITEM_FAR_DEADLINE) ? item_times(item).deadline_ms : deadline_ms;
}

struct bytes item_key(const struct item *item);
/* Of a string, in either form. */
struct bytes item_string(const struct item *item);

/* A collection, or the `struct blob` of a string that is not inline. */
void *item_object(const struct item *item);
/* A hint, for an item that keymap_prefetch_item has guessed: it may be no item at all. Returns
 * what would be its object. */
const void *item_prefetch_object(const struct item *item);
/* For when the object has been reallocated, or (NULL) now belongs to another item. */
void item_set_object(struct item *item, void *object);

/* Each returns NULL if memory has run out; an object is then still the caller's. A string whose
 * `data` is NULL is left for the caller to fill in. */
MUST_CHECK struct item *item_new_string(struct bytes key, struct bytes value,
                                        const struct item_times *times);
MUST_CHECK struct item *item_new_object(struct bytes key, enum item_type type, void *object,
                                        const struct item_times *times);
/* The same value under that key and those times. An object is shared, not copied: one of the two
 * items must give it up. */
MUST_CHECK struct item *item_clone(const struct item *item, struct bytes key,
                                   const struct item_times *times);

/* False if the item has no room for those times. */
MUST_CHECK bool item_set_times(struct item *item, const struct item_times *times);
void item_set_field(struct item *item, unsigned shift, unsigned mask, unsigned value);

/* Frees the object, in slices if it is big, and retires the item. */
void item_free(struct item *item);
/* The same for an item whose object belongs to someone else. */
void item_free_keeping_object(struct item *item);
/* Whether its slot is all that there is to free. */
bool item_is_whole(const struct item *item);
/* Without the object. */
size_t item_memory(const struct item *item);
