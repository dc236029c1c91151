#include "core/types/bitmaps/bits.h"

#include <immintrin.h>

#include "core/base/number.h"
#include "core/engine/client/input.h"

enum { WORD_BYTES = 8, BLOCK_BYTES = 4 * WORD_BYTES };

static inline uint64_t word_at(const char *data)
{
    uint64_t word;
    memcpy(&word, data, sizeof word);
    return word;
}

/* Returns the bytes that hold a field as one number, and sets `spare` to the number of low bits
 * that follow the field. */
static unsigned __int128 window_at(struct bytes string, uint64_t offset, unsigned width,
                                   unsigned *spare)
{
    unsigned __int128 window = 0;
    for (uint64_t at = offset / 8; at * 8 < offset + width; at++)
        window = window << 8 | (at < string.length ? (uint8_t)string.data[at] : 0U);
    *spare = (unsigned)-(offset + width) % 8;
    return window;
}

uint64_t bits_read(struct bytes string, uint64_t offset, unsigned width)
{
    unsigned spare;
    unsigned __int128 window = window_at(string, offset, width, &spare);
    return (uint64_t)(window >> spare) & UINT64_MAX >> (64 - width);
}

void bits_write(char *data, uint64_t offset, unsigned width, uint64_t value)
{
    unsigned spare;
    size_t end = (offset + width + 7) / 8;
    unsigned __int128 window = window_at((struct bytes){data, end}, offset, width, &spare);
    unsigned __int128 mask = (unsigned __int128)(UINT64_MAX >> (64 - width)) << spare;
    window = (window & ~mask) | ((unsigned __int128)value << spare & mask);
    for (size_t at = end; at > offset / 8; at--, window >>= 8)
        data[at - 1] = (char)window;
}

static inline uint64_t ones_in(uint64_t word)
{
    return (uint64_t)__builtin_popcountll(word);
}

/* Counts set bits with AVX2, by looking up each nibble's count in a register. Advances `at` past
 * the whole strides that it has counted. */
__attribute__((target("avx2"))) static uint64_t count_in_vectors(const char **at, const char *stop)
{
    enum { VECTORS = 8, STRIDE_BYTES = VECTORS * sizeof(__m256i) };
    const __m256i low = _mm256_set1_epi8(15), zero = _mm256_setzero_si256();
    const __m256i ones =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
    __m256i totals = zero;
    const char *next = *at;
    for (; stop - next >= STRIDE_BYTES; next += STRIDE_BYTES) {
        __m256i counts = zero;
#pragma GCC unroll 8
        for (int i = 0; i < VECTORS; i++) {
            __m256i bytes = _mm256_loadu_si256((const __m256i_u *)next + i);
            counts = _mm256_add_epi8(
                counts,
                _mm256_add_epi8(_mm256_shuffle_epi8(ones, bytes & low),
                                _mm256_shuffle_epi8(ones, _mm256_srli_epi16(bytes, 4) & low)));
        }
        totals += _mm256_sad_epu8(counts, zero);
    }
    *at = next;
    return (uint64_t)(totals[0] + totals[1] + totals[2] + totals[3]);
}

/* Counts set bits with one AVX-512 instruction for each cache line. Advances `at` past the whole
 * strides that it has counted. */
__attribute__((target("avx512vpopcntdq"))) static uint64_t count_in_lines(const char **at,
                                                                          const char *stop)
{
    enum { LINES = 16, STRIDE_BYTES = LINES * sizeof(__m512i) };
    __m512i totals[2] = {0};
    const char *next = *at;
    for (; stop - next >= STRIDE_BYTES; next += STRIDE_BYTES)
#pragma GCC unroll 16
        for (int i = 0; i < LINES; i++)
            totals[i % 2] += _mm512_popcnt_epi64(_mm512_loadu_si512((const __m512i_u *)next + i));
    *at = next;
    uint64_t count = 0;
    for (size_t i = 0; i < sizeof(__m512i) / sizeof count; i++)
        count += (uint64_t)(totals[0][i] + totals[1][i]);
    return count;
}

uint64_t bits_count(struct bytes string, uint64_t first, uint64_t end)
{
    if (first >= end)
        return 0;
    const char *at = string.data + first / 8, *stop = string.data + (end + 7) / 8;
    uint64_t outside = ones_in((uint8_t)*at >> (8 - first % 8)) +
                       ones_in((uint8_t)stop[-1] & ((1U << -end % 8) - 1));
    uint64_t count = __builtin_cpu_supports("avx512vpopcntdq") ? count_in_lines(&at, stop) : 0;
    count += __builtin_cpu_supports("avx2") ? count_in_vectors(&at, stop) : 0;
    for (; stop - at >= BLOCK_BYTES; at += BLOCK_BYTES)
        count += (ones_in(word_at(at)) + ones_in(word_at(at + 8))) +
                 (ones_in(word_at(at + 16)) + ones_in(word_at(at + 24)));
    for (; at < stop; at++)
        count += ones_in((uint8_t)*at);
    return count - outside;
}

static inline bool block_is_all(const char *at, uint64_t word)
{
    return ((word_at(at) ^ word) | (word_at(at + 8) ^ word) | (word_at(at + 16) ^ word) |
            (word_at(at + 24) ^ word)) == 0;
}

uint64_t bits_find(struct bytes string, uint64_t first, uint64_t end, bool bit)
{
    uint64_t others = bit ? 0 : UINT64_MAX;
    size_t stop = (end + 7) / 8;
    unsigned mask = 0xffU >> first % 8;
    for (size_t at = first / 8; at < stop; at++, mask = 0xff) {
        while (stop - at > BLOCK_BYTES && block_is_all(string.data + at, others)) {
            at += BLOCK_BYTES;
            mask = 0xff;
        }
        unsigned matches = ((uint8_t)string.data[at] ^ (unsigned)others) & mask;
        if (matches)
            return MIN(end, at * 8 + (unsigned)__builtin_clz(matches << 24));
    }
    return end;
}

bool call_bit_offset(struct call *call, size_t argument, unsigned width, uint64_t *offset)
{
    struct bytes text = call->argv[argument];
    bool is_scaled = width > 0 && text.length > 0 && text.data[0] == '#';
    int64_t number;
    if (!parse_integer((struct bytes){text.data + is_scaled, text.length - is_scaled}, &number) ||
        __builtin_mul_overflow(number, is_scaled ? width : 1, &number) || number < 0 ||
        ((size_t)number / 8 >= input_bulk_max() && !(call->flags & CALL_REPLAYS)))
        return call_error(call, "ERR bit offset is not an integer or out of range");
    *offset = (uint64_t)number;
    return true;
}
