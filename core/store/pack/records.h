/* The hash table that the large forms of hashes, sets and sorted sets share. It costs about ten
 * bytes a record, and a record has no header but its name's length.
 *
 *     block:  [the owner's]   length of the name (1 to 5)   name   [the owner's]
 *
 * The top bits of a name's hash choose a part, which is a row of a few hundred slots. A slot holds
 * a record's address under the hash's next 20 bits, its tag. The row is in the order of the tags,
 * each slot at or just after the place that its tag is proportional to, so a search reads one or
 * two cache lines of it and then only the record that it wants.
 *
 * Nothing resizes as a whole. A part grows and shrinks alone, by a quarter. As the count rises, the
 * parts are halved one by one from the lowest hash up, and as it falls they join again (linear
 * hashing). A cursor is a position among the hashes, so it survives all that.
 *
 * All zero is an empty table. The owner frees a record that it has removed or replaced. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/random.h"

/* Where the name's length starts, at a multiple of 8 within a MEMORY_DATA block. */
struct record;

struct record_part {
    uint64_t *slots;
    uint16_t count;
    uint16_t homes, length; /* tags spread over the first so many slots; the last is always free */
};

struct records {
    /* 1 << bits places for parts. One that is not yet halved has the even one of its two. */
    union {
        struct record_part only;
        struct record_part *parts;    /* up to a thousand */
        struct record_part **shelves; /* of so many each */
    };
    size_t bytes; /* of the parts and of the records' blocks */
    uint32_t count;
    uint32_t whole_count; /* of the last parts, which are not yet halved */
    uint32_t freed_count; /* of parts, by records_free_step */
    uint8_t bits;
};

/* ---- A record. A length takes seven bits a byte, the lowest first. */

enum { RECORD_LENGTH_BITS = 7, RECORD_LENGTH_GOES_ON = 1 << RECORD_LENGTH_BITS };

static inline size_t record_length_size(size_t length)
{
    return (size_t)(63 - __builtin_clzll(length | 1)) / RECORD_LENGTH_BITS + 1;
}

/* Both return what follows the length. */
static inline char *record_write_length(char *at, size_t length)
{
    for (; length >= RECORD_LENGTH_GOES_ON; length >>= RECORD_LENGTH_BITS)
        *at++ = (char)(length | RECORD_LENGTH_GOES_ON);
    *at = (char)length;
    return at + 1;
}

static inline const char *record_read_length(const char *at, size_t *length)
{
    *length = (uint8_t)*at % RECORD_LENGTH_GOES_ON;
    for (unsigned shift = RECORD_LENGTH_BITS; unlikely(*at++ & RECORD_LENGTH_GOES_ON);
         shift += RECORD_LENGTH_BITS)
        *length |= (size_t)((uint8_t)*at % RECORD_LENGTH_GOES_ON) << shift;
    return at;
}

static inline struct bytes record_name(const struct record *record)
{
    struct bytes name;
    name.data = record_read_length((const char *)record, &name.length);
    return name;
}

/* Most records lie within two cache lines. */
static inline void record_prefetch(const struct record *record)
{
    __builtin_prefetch(record);
    __builtin_prefetch((const void *)((uintptr_t)record + CACHE_LINE - 1)); // NOLINT: past its end
}

/* Leaves so many bytes before and after it for the owner. NULL if memory has run out. */
MUST_CHECK struct record *record_new(struct records *records, size_t before, struct bytes name,
                                     size_t after);
void record_free(struct records *records, void *block);

/* ---- The table */

struct record *records_find(const struct records *records, struct bytes name);
/* Its name is not yet present. False if memory has run out, or the table holds 2^32 - 1. */
MUST_CHECK bool records_add(struct records *records, struct record *record);
void records_remove(struct records *records, const struct record *record);
/* Puts a record with the same name in the other's place. */
void records_replace(struct records *records, const struct record *record,
                     struct record *replacement);

/* It may replace the record, but not add or remove any. */
typedef void record_visitor(struct record *record, void *context);

enum { RECORDS_FEW = 4 };

/* A walk starts at cursor 0 and is over when this returns 0. Each call visits about `wanted`
 * records, or the rest of a part. Every record that is there throughout is visited at least once,
 * and exactly once if the table does not change. */
uint32_t records_scan(const struct records *records, uint32_t cursor, size_t wanted,
                      record_visitor *visit, void *context);
/* Nearly uniform. The table is not empty. */
struct record *records_random(const struct records *records, struct random *random);

/* These two are for a value type's `move_parts` (core/store/heap/blocks.h). The first moves the
 * table's own blocks for the hashes from `first` through `last`. The second is a step of a walk
 * that does that, and leaves each record to `move`. */
void records_move_parts(struct records *records, uint32_t first, uint32_t last);
uint32_t records_move_some(struct records *records, uint32_t cursor, record_visitor *move,
                           void *context);

/* Frees about `budget` records, and is true once the table is empty. Nothing else may come between.
 */
bool records_free_step(struct records *records, size_t budget,
                       void *(*block_of)(struct record *record));
