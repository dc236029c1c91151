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
    /* This is enough for any valid sparse sketch and one change to it. */
    SKETCH_BYTES_MAX = SKETCH_HEADER_BYTES + 2 * SKETCH_REGISTERS + 8,
};

struct registers {
    uint8_t ranks[SKETCH_REGISTERS];
};

/* The register that an element hashes to, and the element's rank. */
struct observation {
    unsigned index, rank;
};

struct observation sketch_observe(struct bytes element);

/* Returns a sketch with no elements and no cached count. */
struct bytes sketch_empty(void);
/* Whether the header is valid, and for a dense sketch also the length. The functions below require
 * a sketch that passes this check. */
bool sketch_is_recognised(struct bytes sketch);
bool sketch_is_dense(struct bytes sketch);

bool sketch_cached_count(struct bytes sketch, uint64_t *count);
void sketch_cache_count(char *sketch, uint64_t count);
void sketch_forget_count(char *sketch);

/* Returns one register's rank, or -1 if the sketch is corrupt. */
int sketch_rank(struct bytes sketch, unsigned index);

/* The next two functions raise a register to the observed rank, unless it is already that high. */
void sketch_raise_dense(char *sketch, struct observation seen);
/* The buffer needs three spare bytes. Returns false and changes nothing if the rank is too high for
 * a run, if the sketch would grow past `length_max`, or if it is corrupt. */
MUST_CHECK bool sketch_raise_sparse(char *sketch, size_t *length, size_t length_max,
                                    struct observation seen);

/* Raises each register to its rank in the sketch. Returns false if the sketch is corrupt. */
MUST_CHECK bool sketch_merge_into(struct registers *registers, struct bytes sketch);
/* Writes the registers after the header that is already in `sketch`, which must have room for
 * SKETCH_BYTES_MAX. It uses the sparse form if the result takes at most `sparse_length_max` bytes.
 * Returns the length. */
size_t sketch_encode(char *sketch, const struct registers *registers, size_t sparse_length_max);

/* Estimates the number of distinct elements that have been added. */
uint64_t registers_estimate(const struct registers *registers);
