/* Hashes elements to HyperLogLog ranks, and estimates a count from the ranks. Both must agree with
 * Redis to the last bit, or a sketch that moves between the two servers would count its elements
 * twice. */
#include <math.h>

#include "core/types/hyperloglog/sketch.h"

enum { INDEX_BITS = 14, RANK_BITS = 64 - INDEX_BITS, RANKS = 64, HASH_SEED = 0xadc83b19 };

/* Austin Appleby's MurmurHash64A. */
static uint64_t murmur_hash(struct bytes text)
{
    const uint64_t factor = 0xc6a4a7935bd1e995;
    uint64_t hash = HASH_SEED ^ text.length * factor, word;
    size_t at = 0;
    for (; at + sizeof word <= text.length; at += sizeof word) {
        memcpy(&word, text.data + at, sizeof word);
        word *= factor;
        hash = (hash ^ (word ^ word >> 47) * factor) * factor;
    }
    if (at < text.length) {
        for (unsigned shift = 0; at < text.length; at++, shift += 8)
            hash ^= (uint64_t)(uint8_t)text.data[at] << shift;
        hash *= factor;
    }
    hash = (hash ^ hash >> 47) * factor;
    return hash ^ hash >> 47;
}

struct observation sketch_observe(struct bytes element)
{
    uint64_t hash = murmur_hash(element);
    return (struct observation){
        .index = hash % SKETCH_REGISTERS,
        .rank = 1 + (unsigned)__builtin_ctzll(hash >> INDEX_BITS | (uint64_t)1 << RANK_BITS)};
}

/* The two series of Otmar Ertl's estimator ("New cardinality estimation algorithms for HyperLogLog
 * sketches", 2017), for the registers that are empty and those that are full. */
static double sigma(double share)
{
    if (share == 1)
        return INFINITY;
    double sum = share, weight = 1, previous;
    do {
        previous = sum;
        share *= share;
        sum += share * weight;
        weight *= 2;
    } while (sum != previous);
    return sum;
}

static double tau(double share)
{
    if (share == 0 || share == 1)
        return 0;
    double sum = 1 - share, weight = 1, previous;
    do {
        previous = sum;
        share = sqrt(share);
        weight /= 2;
        sum -= (1 - share) * (1 - share) * weight;
    } while (sum != previous);
    return sum / 3;
}

/* Counts the registers that have this rank. It treats them as a square with one counter for each
 * column, which the compiler keeps in vector registers. */
FOR_EACH_CPU static unsigned count_rank(const struct registers *registers, uint8_t rank)
{
    enum { SIDE = 128 };
    static_assert(SIDE * SIDE == SKETCH_REGISTERS && SIDE <= UINT8_MAX, "a counter fits a byte");
    uint8_t counters[SIDE] = {0};
    for (size_t row = 0; row < SKETCH_REGISTERS; row += SIDE)
#pragma GCC unroll 8
        for (size_t column = 0; column < SIDE; column++)
            counters[column] =
                (uint8_t)(counters[column] + (registers->ranks[row + column] == rank));
    unsigned count = 0;
    for (size_t column = 0; column < SIDE; column++)
        count += counters[column];
    return count;
}

/* Only a few low ranks occur, so a vectorised pass for each rank is faster than one scalar pass. */
static void count_ranks(const struct registers *registers, unsigned counts[static RANKS])
{
    for (unsigned rank = 0, left = SKETCH_REGISTERS; left && rank < RANKS; rank++)
        left -= counts[rank] = count_rank(registers, (uint8_t)rank);
}

uint64_t registers_estimate(const struct registers *registers)
{
    const double total = SKETCH_REGISTERS, alpha = 0.5 / M_LN2;
    unsigned counts[RANKS] = {0};
    count_ranks(registers, counts);
    double sum = total * tau((total - counts[RANK_BITS + 1]) / total);
    for (unsigned rank = RANK_BITS; rank > 0; rank--)
        sum = (sum + counts[rank]) / 2;
    sum += total * sigma(counts[0] / total);
    double estimate = alpha * total * total / sum;
    return estimate < 0x1p63 ? (uint64_t)llround(estimate) : INT64_MAX;
}
