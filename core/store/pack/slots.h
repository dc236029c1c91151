/* The slot format and hash addressing of core/store/pack/records.h. This header is internal to
 * core/store/pack. */
#pragma once

#include "core/store/pack/records.h"

enum {
    SLOT_ALIGNMENT_BITS = 3,
    SLOT_ADDRESS_BITS = 47 - SLOT_ALIGNMENT_BITS,
    SLOT_TAG_BITS = 64 - SLOT_ADDRESS_BITS,
    /* A part array is the largest block of parts that the arena's block heap can hold. */
    PART_ARRAY_BITS = 10,
    PART_ARRAY_LENGTH = 1 << PART_ARRAY_BITS,
};
#define FREE_SLOT UINT64_MAX /* sorts after every used slot, so it ends a search */
#define SLOT_ADDRESS_MASK (UINT64_MAX >> SLOT_TAG_BITS)

static inline struct record *record_in(uint64_t slot)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the slot holds an address
    return (struct record *)((slot & SLOT_ADDRESS_MASK) << SLOT_ALIGNMENT_BITS);
}

/* Extracts a tag, and leaves it in the bit position that it has in a slot. */
static inline uint64_t tag_in(uint64_t bits)
{
    return bits & ~SLOT_ADDRESS_MASK;
}

static inline size_t home_of(uint64_t slot, size_t homes)
{
    return (slot >> SLOT_ADDRESS_BITS) * homes >> SLOT_TAG_BITS;
}

static inline size_t first_unsplit_index(const struct records *records)
{
    return ((size_t)1 << records->bits) - 2 * (size_t)records->unsplit_count;
}

/* Returns the index of the part for `hash`, and sets `*bits` to the number of leading bits that the
 * part's hashes share. */
static inline size_t part_index_of(const struct records *records, uint64_t hash, unsigned *bits)
{
    size_t index = hash >> 32 << records->bits >> 32;
    bool is_unsplit = records->bits && index >= first_unsplit_index(records);
    *bits = records->bits - is_unsplit;
    return index & ~(size_t)is_unsplit;
}
