/* A HyperLogLog sketch, in Redis's bytes: 16,384 registers, each the highest rank that it has seen.
 *
 *     "HYLL"   encoding (1)   unused (3)   cached count (8)   registers
 *
 * Dense registers take six bits each, from the low bits of a byte up. Sparse ones are runs:
 *
 *     00llllll            1 to 64 zeros
 *     01llllll llllllll   1 to 16,384 zeros
 *     1rrrrrll            1 to 4 registers of rank 1 to 32
 *
 * A sketch is a string that clients can overwrite, so nothing here trusts the runs. */
#pragma once

#include "core/base/bytes.h"

enum {
    SKETCH_REGISTERS = 1 << 14,
    SKETCH_HEADER_BYTES = 16,
    SKETCH_DENSE_BYTES = SKETCH_HEADER_BYTES + SKETCH_REGISTERS * 6 / 8,
    /* Room for any sparse sketch that is sound, and for one change to it. */
    SKETCH_BYTES_MAX = SKETCH_HEADER_BYTES + 2 * SKETCH_REGISTERS + 8,
};

struct registers {
    uint8_t ranks[SKETCH_REGISTERS];
};

/* What an element means to a sketch. */
struct observation {
    unsigned index, rank;
};

struct observation sketch_observe(struct bytes element);

/* Has no elements, and a count that is not cached. */
struct bytes sketch_empty(void);
/* Whether the header, and a dense sketch's length, are right. All that follows needs that. */
bool sketch_is_recognised(struct bytes sketch);
bool sketch_is_dense(struct bytes sketch);

bool sketch_cached_count(struct bytes sketch, uint64_t *count);
void sketch_cache_count(char *sketch, uint64_t count);
void sketch_forget_count(char *sketch);

/* Of one register; -1 if the sketch is corrupt. */
int sketch_rank(struct bytes sketch, unsigned index);

/* These two raise a register, unless it is that high already. */
void sketch_raise_dense(char *sketch, struct observation seen);
/* Needs three bytes to spare. It changes nothing if the rank is too high for a run, if the sketch
 * would grow past `length_max`, or if it is corrupt; and is false then. */
MUST_CHECK bool sketch_raise_sparse(char *sketch, size_t *length, size_t length_max,
                                    struct observation seen);

/* Raises each register to the sketch's. False if that is corrupt. */
MUST_CHECK bool sketch_merge_into(struct registers *registers, struct bytes sketch);
/* Writes the registers after the header that `sketch` has, as runs if the whole then takes at most
 * `sparse_length_max`. There is room for SKETCH_BYTES_MAX. Returns the length. */
size_t sketch_encode(char *sketch, const struct registers *registers, size_t sparse_length_max);

/* How many distinct elements there have been. */
uint64_t registers_estimate(const struct registers *registers);
