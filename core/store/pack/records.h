/* The hash table behind the large encodings of hashes, sets and sorted sets. It costs about ten
 * bytes for each record, and a record has no header except the length of its name.
 *
 *     block:  [owner's data]   length of the name (1 to 5)   name   [owner's data]
 *
 * The top bits of a name's hash select a part, which is an array of a few hundred slots. A slot
 * holds a record's address and, above it, a tag made of the next 20 bits of the hash. The slots are
 * sorted by tag, and each is at or just after its home, the index that is proportional to its tag.
 * So a search reads one or two cache lines of slots, and then only the record that it wants.
 *
 * The table never resizes as a whole. A part grows and shrinks independently, by a quarter. As the
 * count rises, the parts are split one by one from the lowest hash up, and as it falls they merge
 * again (linear hashing). A cursor is a position in the hash space, so it stays valid across all
 * these changes.
 *
 * An all-zero struct is an empty table. The owner frees any record that it has removed or
 * replaced. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/random.h"

/* A record pointer addresses the name's length, at a multiple of 8 within a MEMORY_DATA block. */
struct record;

struct record_part {
    uint64_t *slots;
    uint16_t count;
    /* The first `homes` slots are home slots, and the last slot is always free. */
    uint16_t homes, length;
};

struct records {
    /* There are 1 << bits positions for parts. An unsplit part uses the even one of its two. */
    union {
        struct record_part only;
        struct record_part *parts;        /* up to PART_ARRAY_LENGTH parts */
        struct record_part **part_arrays; /* PART_ARRAY_LENGTH parts each */
    };
    size_t bytes; /* size of the parts and the records' blocks */
    uint32_t count;
    uint32_t unsplit_count; /* number of parts at the end that are not yet split */
    uint32_t freed_count;   /* number of parts that records_free_step has freed */
    uint16_t largest_block; /* the size of the largest record's block so far, or UINT16_MAX */
    uint8_t bits;
};

/* ---- Records. A length is stored at seven bits a byte, lowest first. */

enum { RECORD_LENGTH_BITS = 7, RECORD_LENGTH_CONTINUES = 1 << RECORD_LENGTH_BITS };

static inline size_t record_length_size(size_t length)
{
    return (size_t)(63 - __builtin_clzll(length | 1)) / RECORD_LENGTH_BITS + 1;
}

/* The write and read functions return the address after the length. */
static inline char *record_write_length(char *at, size_t length)
{
    for (; length >= RECORD_LENGTH_CONTINUES; length >>= RECORD_LENGTH_BITS)
        *at++ = (char)(length | RECORD_LENGTH_CONTINUES);
    *at = (char)length;
    return at + 1;
}

static inline const char *record_read_length(const char *at, size_t *length)
{
    *length = (uint8_t)*at % RECORD_LENGTH_CONTINUES;
    for (unsigned shift = RECORD_LENGTH_BITS; unlikely(*at++ & RECORD_LENGTH_CONTINUES);
         shift += RECORD_LENGTH_BITS)
        *length |= (size_t)((uint8_t)*at % RECORD_LENGTH_CONTINUES) << shift;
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

/* Allocates a record with `before` and `after` bytes around it for the owner's data. Returns NULL
 * if memory has run out. */
MUST_CHECK struct record *record_new(struct records *records, size_t before, struct bytes name,
                                     size_t after);
void record_free(struct records *records, void *block);

/* ---- The table */

struct record *records_find(const struct records *records, struct bytes name);
/* Adds a record whose name is not in the table. Returns false if memory has run out, or if the
 * table already holds 2^32 - 1 records. */
MUST_CHECK bool records_add(struct records *records, struct record *record);
void records_remove(struct records *records, const struct record *record);
/* Replaces a record with another that has the same name. */
void records_replace(struct records *records, const struct record *record,
                     struct record *replacement);

/* A visitor may replace its record, but must not add or remove any. */
typedef void record_visitor(struct record *record, void *context);

enum { RECORDS_FEW = 4 };

/* A scan starts at cursor 0, and ends when this returns 0. Each call visits about `wanted` records,
 * or the rest of a part. Every record that is present throughout is visited at least once, and
 * exactly once if the table does not change. */
uint32_t records_scan(const struct records *records, uint32_t cursor, size_t wanted,
                      record_visitor *visit, void *context);
/* Returns a random record, with a nearly uniform distribution. The table must not be empty. */
struct record *records_random(const struct records *records, struct random *random);

/* These two functions implement a value type's `move_parts` (core/store/heap/blocks.h).
 * records_move_parts moves the table's own blocks for the hashes from `first` through `last`.
 * records_move_some does that for one step of a scan, and passes each record to `move`. It skips
 * the records if all are too small to be in a draining page. */
void records_move_parts(struct records *records, uint32_t first, uint32_t last);
uint32_t records_move_some(struct records *records, uint32_t cursor, record_visitor *move,
                           void *context);

/* Frees about `budget` records, and returns true once the table is empty. No other function may be
 * called on the table between the steps. */
bool records_free_step(struct records *records, size_t budget,
                       void *(*block_of)(struct record *record));
