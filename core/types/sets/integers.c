#include "core/types/sets/integers.h"

#include <string.h>

#include "core/base/memory.h"

enum { SMALL_SLACK = 16 }; /* a block is not shrunk to save fewer bytes than this */

static size_t size_for(size_t count, unsigned width_shift)
{
    return sizeof(struct integer_set) + (count << width_shift);
}

static inline int64_t load(const char *elements, unsigned width_shift, size_t index)
{
    int16_t narrow;
    int32_t middle;
    int64_t wide;
    const char *at = elements + (index << width_shift);
    if (width_shift == 1) {
        memcpy(&narrow, at, sizeof narrow);
        return narrow;
    }
    if (width_shift == 2) {
        memcpy(&middle, at, sizeof middle);
        return middle;
    }
    memcpy(&wide, at, sizeof wide);
    return wide;
}

static inline void store(char *elements, unsigned width_shift, size_t index, int64_t value)
{
    static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the low bytes come first");
    char *at = elements + (index << width_shift);
    if (width_shift == 1)
        memcpy(at, &value, sizeof(int16_t));
    else if (width_shift == 2)
        memcpy(at, &value, sizeof(int32_t));
    else
        memcpy(at, &value, sizeof(int64_t));
}

struct integer_set *integer_set_new(void)
{
    return integer_set_copy(&(struct integer_set){.width_shift = 1});
}

struct integer_set *integer_set_copy(const struct integer_set *set)
{
    size_t size = size_for(set->count, set->width_shift);
    struct integer_set *copy = memory_alloc(MEMORY_DATA, size);
    return copy ? memcpy(copy, set, size) : NULL;
}

int64_t integer_set_at(const struct integer_set *set, size_t index)
{
    return load(set->elements, set->width_shift, index);
}

/* This binary search does not branch on the values, because such a branch would be
 * unpredictable. */
bool integer_set_find(const struct integer_set *set, int64_t value, size_t *index)
{
    size_t low = 0;
    for (size_t span = set->count; span > 1; span -= span / 2)
        low += span / 2 & -(size_t)(integer_set_at(set, low + span / 2) <= value);
    *index = low + (set->count > 0 && integer_set_at(set, low) < value);
    return set->count > 0 && integer_set_at(set, low) == value;
}

struct integer_set *integer_set_insert(struct integer_set *set, size_t index, int64_t value)
{
    unsigned needed = value == (int16_t)value ? 1 : value == (int32_t)value ? 2 : 3;
    unsigned shift = MAX(needed, set->width_shift);
    size_t size = size_for(set->count + 1, shift);
    if (size > memory_size(set))
        set = memory_realloc(MEMORY_DATA, set, size);
    if (!set)
        return NULL;
    for (size_t i = set->count; shift != set->width_shift && i > 0; i--)
        store(set->elements, shift, i - 1, integer_set_at(set, i - 1));
    set->width_shift = shift;
    memmove(set->elements + ((index + 1) << shift), set->elements + (index << shift),
            (set->count++ - index) << shift);
    store(set->elements, shift, index, value);
    return set;
}

static struct integer_set *shrunk_to_fit(struct integer_set *set)
{
    size_t size = size_for(set->count, set->width_shift);
    if (memory_size(set) - size < SMALL_SLACK + size / 4)
        return set;
    struct integer_set *smaller = memory_realloc(MEMORY_DATA, set, size);
    return smaller ? smaller : set;
}

struct integer_set *integer_set_delete(struct integer_set *set, size_t index)
{
    unsigned shift = set->width_shift;
    memmove(set->elements + (index << shift), set->elements + ((index + 1) << shift),
            (--set->count - index) << shift);
    return shrunk_to_fit(set);
}

struct integer_set *integer_set_merge(const struct integer_set *first,
                                      const struct integer_set *second, unsigned keep)
{
    bool may_grow = keep & KEEP_SECOND_ONLY;
    unsigned shift = MAX(first->width_shift, may_grow ? second->width_shift : 0);
    size_t room = first->count + (may_grow ? second->count : 0), count = 0;
    struct integer_set *merged = memory_alloc(MEMORY_DATA, size_for(room, shift));
    if (!merged)
        return NULL;
    for (size_t i = 0, j = 0; i < first->count || (may_grow && j < second->count);) {
        int64_t ours = i < first->count ? integer_set_at(first, i) : INT64_MAX;
        int64_t theirs = j < second->count ? integer_set_at(second, j) : INT64_MAX;
        bool in_first = i < first->count && ours <= theirs;
        bool in_second = j < second->count && theirs <= ours;
        if (keep & (!in_second ? KEEP_FIRST_ONLY : in_first ? KEEP_COMMON : KEEP_SECOND_ONLY))
            store(merged->elements, shift, count++, MIN(ours, theirs));
        i += in_first;
        j += in_second;
    }
    *merged = (struct integer_set){.width_shift = shift, .count = (uint32_t)count};
    return shrunk_to_fit(merged);
}
