/* How a hash leads to a record (core/store/pack/records.h), for core/store/pack only. */
#pragma once

#include "core/store/pack/records.h"

enum {
    SLOT_ALIGNMENT_BITS = 3,
    SLOT_ADDRESS_BITS = 47 - SLOT_ALIGNMENT_BITS,
    SLOT_TAG_BITS = 64 - SLOT_ADDRESS_BITS,
    /* A shelf is a block of parts, as large as the arena takes. */
    SHELF_BITS = 10,
    SHELF_PARTS = 1 << SHELF_BITS,
};
#define FREE_SLOT UINT64_MAX /* above all others, so it ends a search */
#define SLOT_ADDRESS_MASK (UINT64_MAX >> SLOT_TAG_BITS)

static inline struct record *record_in(uint64_t slot)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the slot holds an address
    return (struct record *)((slot & SLOT_ADDRESS_MASK) << SLOT_ALIGNMENT_BITS);
}

/* A tag is kept where a slot has it. */
static inline uint64_t tag_in(uint64_t bits)
{
    return bits & ~SLOT_ADDRESS_MASK;
}

static inline size_t home_of(uint64_t slot, size_t homes)
{
    return (slot >> SLOT_ADDRESS_BITS) * homes >> SLOT_TAG_BITS;
}

static inline size_t first_whole_index(const struct records *records)
{
    return ((size_t)1 << records->bits) - 2 * (size_t)records->whole_count;
}

/* Sets `bits` to how many the hashes of that part have in common. */
static inline size_t part_index_of(const struct records *records, uint64_t hash, unsigned *bits)
{
    size_t index = hash >> 32 << records->bits >> 32;
    bool is_whole = records->bits && index >= first_whole_index(records);
    *bits = records->bits - is_whole;
    return index & ~(size_t)is_whole;
}
