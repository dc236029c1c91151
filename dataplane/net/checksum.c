#include "dataplane/net/checksum.h"

typedef uint64_t word_vector __attribute__((vector_size(32)));

/* Sums the 32-bit halves of each 64-bit word. `all` overflows, but only out of the upper halves,
 * which `upper` sums separately, so the sum of the lower halves can be recovered from the two. */
FOR_EACH_CPU static uint64_t sum_halves(const uint8_t *data, size_t length)
{
    word_vector all = {0}, upper = {0};
#pragma GCC unroll 4
    for (size_t at = 0; at < length; at += sizeof(word_vector)) {
        word_vector words;
        memcpy(&words, data + at, sizeof words);
        all += words;
        upper += words >> 32;
    }
    word_vector sums = all - (upper << 32) + upper;
    return sums[0] + sums[1] + sums[2] + sums[3];
}

uint64_t checksum_of_blocks(const uint8_t *data, size_t length)
{
    return sum_halves(data, length);
}
