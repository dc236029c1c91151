#include "core/types/hyperloglog/sketch.h"

#include <immintrin.h>

enum { ENCODING_AT = 4, COUNT_AT = 8, STALE_AT = 15, STALE_BIT = 0x80 };
enum { ENCODING_DENSE, ENCODING_SPARSE };
enum {
    LONG_ZEROS = 0x40,
    RANKED = 0x80,
    SHORT_ZEROS_MAX = 64,
    RANKED_LENGTH_MAX = 4,
    SPARSE_RANK_MAX = 32,
    RANK_MASK = 63,
};

#define EACH_BYTE(byte) ((uint64_t)0x0101010101010101 * (byte))

/* ---- The header */

struct bytes sketch_empty(void)
{
    return BYTES("HYLL\1\0\0\0"
                 "\0\0\0\0\0\0\0\x80"
                 "\x7f\xff");
}

bool sketch_is_dense(struct bytes sketch)
{
    return sketch.data[ENCODING_AT] == ENCODING_DENSE;
}

bool sketch_is_recognised(struct bytes sketch)
{
    return sketch.length >= SKETCH_HEADER_BYTES && memcmp(sketch.data, "HYLL", 4) == 0 &&
           (sketch_is_dense(sketch) ? sketch.length == SKETCH_DENSE_BYTES
                                    : sketch.data[ENCODING_AT] == ENCODING_SPARSE);
}

bool sketch_cached_count(struct bytes sketch, uint64_t *count)
{
    memcpy(count, sketch.data + COUNT_AT, sizeof *count);
    return !(sketch.data[STALE_AT] & STALE_BIT);
}

void sketch_cache_count(char *sketch, uint64_t count)
{
    memcpy(sketch + COUNT_AT, &count, sizeof count);
}

void sketch_forget_count(char *sketch)
{
    sketch[STALE_AT] |= (char)STALE_BIT;
}

/* ---- Dense: four registers in every three bytes */

static inline size_t group_at(unsigned index)
{
    return SKETCH_HEADER_BYTES + index / 4 * 3;
}

static inline uint32_t read_group(const char *sketch, unsigned index)
{
    const uint8_t *group = (const uint8_t *)sketch + group_at(index);
    return group[0] | (uint32_t)group[1] << 8 | (uint32_t)group[2] << 16;
}

void sketch_raise_dense(char *sketch, struct observation seen)
{
    unsigned shift = seen.index % 4 * 6;
    uint32_t group = read_group(sketch, seen.index), old = group >> shift & RANK_MASK;
    if (seen.rank > old) {
        group += (seen.rank - old) << shift;
        memcpy(sketch + group_at(seen.index), &group, 3);
    }
}

/* Unpacks sixteen registers into one byte each. The load ends at those registers, so it never reads
 * past the sketch. */
static inline __m128i spread_ranks(const char *sketch, unsigned index)
{
    typedef uint16_t pairs __attribute__((vector_size(16)));
    pairs bits = (pairs)_mm_shuffle_epi8(
        _mm_loadu_si128((const __m128i_u *)(sketch + group_at(index) - 4)),
        _mm_setr_epi8(4, 5, 5, 6, 7, 8, 8, 9, 10, 11, 11, 12, 13, 14, 14, 15));
    /* Now each pair of ranks is in the upper twelve bits of its lane. */
    bits = (pairs)_mm_mullo_epi16((__m128i)bits, _mm_set1_epi32(1 << 16 | 16));
    return (__m128i)((bits >> 4 & 0x003f) | (bits >> 2 & 0x3f00));
}

FOR_EACH_CPU static void merge_dense(struct registers *registers, const char *sketch)
{
#pragma GCC unroll 4
    for (unsigned index = 0; index < SKETCH_REGISTERS; index += sizeof(__m128i)) {
        __m128i_u *ours = (__m128i_u *)(registers->ranks + index);
        _mm_storeu_si128(ours, _mm_max_epu8(_mm_loadu_si128(ours), spread_ranks(sketch, index)));
    }
}

static size_t encode_dense(char *sketch, const struct registers *registers)
{
    for (unsigned index = 0; index < SKETCH_REGISTERS; index += 4) {
        uint32_t group;
        memcpy(&group, registers->ranks + index, sizeof group);
        group = (group & 0x003f003f) | (group & 0x3f003f00) >> 2;
        group = (group & 0xfff) | (group & 0x0fff0000) >> 4;
        memcpy(sketch + group_at(index), &group, 3);
    }
    sketch[ENCODING_AT] = ENCODING_DENSE;
    return SKETCH_DENSE_BYTES;
}

/* ---- Sparse */

struct run {
    unsigned rank, length;
    unsigned size; /* in bytes; 0 if it is cut short, or there is none */
};

static inline struct run read_run(struct bytes sketch, size_t at)
{
    if (at >= sketch.length)
        return (struct run){0};
    unsigned byte = (uint8_t)sketch.data[at];
    if (byte & RANKED)
        return (struct run){.rank = (byte >> 2) % SPARSE_RANK_MAX + 1,
                            .length = byte % RANKED_LENGTH_MAX + 1,
                            .size = 1};
    if (!(byte & LONG_ZEROS))
        return (struct run){.rank = 0, .length = byte + 1, .size = 1};
    if (at + 1 == sketch.length)
        return (struct run){0};
    return (struct run){.rank = 0,
                        .length = ((byte - LONG_ZEROS) << 8 | (uint8_t)sketch.data[at + 1]) + 1,
                        .size = 2};
}

/* Writes a run of any length, and returns the end of the output. */
static inline char *write_run(char *out, unsigned rank, unsigned length)
{
    for (unsigned part; rank > 0 && length > 0; length -= part) {
        part = MIN(length, RANKED_LENGTH_MAX);
        *out++ = (char)(RANKED | (rank - 1) << 2 | (part - 1));
    }
    if (length > SHORT_ZEROS_MAX)
        *out++ = (char)(LONG_ZEROS | (length - 1) >> 8);
    if (length > 0)
        *out++ = (char)(length - 1);
    return out;
}

/* Returns the number of registers in the next eight runs if each run takes one byte, and otherwise
 * SKETCH_REGISTERS. */
static inline unsigned length_of_eight_runs(const char *at)
{
    uint64_t bytes;
    memcpy(&bytes, at, sizeof bytes);
    if (bytes << 1 & ~bytes & EACH_BYTE(RANKED))
        return SKETCH_REGISTERS;
    bytes &= ~((bytes >> 7 & EACH_BYTE(1)) * 0xfc);
    bytes = (bytes + (bytes >> 8)) & 0x00ff00ff00ff00ff;
    return 8 + (unsigned)(bytes * 0x0001000100010001 >> 48);
}

/* The run that holds a register. */
struct place {
    struct run run;
    size_t at;
    unsigned first_index;
    bool follows_ranks; /* the byte before it is a run of ranks */
};

static struct place find_run(struct bytes sketch, unsigned index)
{
    struct place place = {.at = SKETCH_HEADER_BYTES};
    for (;;) {
        while (place.at + 8 <= sketch.length &&
               place.first_index + length_of_eight_runs(sketch.data + place.at) <= index) {
            place.first_index += length_of_eight_runs(sketch.data + place.at);
            place.at += 8;
            place.follows_ranks = sketch.data[place.at - 1] & RANKED;
        }
        do {
            place.run = read_run(sketch, place.at);
            if (place.run.size == 0 || index < place.first_index + place.run.length)
                return place;
            place.first_index += place.run.length;
            place.at += place.run.size;
            place.follows_ranks = place.run.rank > 0;
        } while (place.run.size == 1);
    }
}

int sketch_rank(struct bytes sketch, unsigned index)
{
    if (sketch_is_dense(sketch))
        return (int)(read_group(sketch.data, index) >> index % 4 * 6 & RANK_MASK);
    struct run run = find_run(sketch, index).run;
    return run.size > 0 ? (int)run.rank : -1;
}

/* Writes the runs, with equal neighbours joined where they fit in one. */
static char *write_joined(char *out, const struct run *runs, size_t count)
{
    struct run pending = {0};
    for (size_t i = 0; i < count; i++) {
        if (runs[i].length == 0)
            continue;
        if (runs[i].rank > 0 && runs[i].rank == pending.rank &&
            pending.length + runs[i].length <= RANKED_LENGTH_MAX) {
            pending.length += runs[i].length;
        } else {
            out = write_run(out, pending.rank, pending.length);
            pending = runs[i];
        }
    }
    return write_run(out, pending.rank, pending.length);
}

/* The run that holds the register is split in three, and rewritten together with any adjacent runs
 * of nonzero rank. */
bool sketch_raise_sparse(char *sketch, size_t *length, size_t length_max, struct observation seen)
{
    struct bytes whole = {sketch, *length};
    struct place place = find_run(whole, seen.index);
    if (place.run.size == 0 || seen.rank > SPARSE_RANK_MAX)
        return false;
    if (place.run.rank >= seen.rank)
        return true;
    size_t start = place.at - place.follows_ranks, end = place.at + place.run.size;
    unsigned before = seen.index - place.first_index;
    struct run next = read_run(whole, end);
    struct run runs[] = {
        place.follows_ranks ? read_run(whole, start) : (struct run){0},
        {place.run.rank, before},
        {seen.rank, 1},
        {place.run.rank, place.run.length - before - 1},
        next.rank > 0 ? next : (struct run){0},
    };
    end += next.rank > 0;
    char text[2 * ARRAY_COUNT(runs)];
    size_t size = (size_t)(write_joined(text, runs, ARRAY_COUNT(runs)) - text);
    size_t new_length = *length - (end - start) + size;
    if (new_length > *length && new_length > length_max)
        return false;
    memmove(sketch + start + size, sketch + end, *length - end);
    memcpy(sketch + start, text, size);
    *length = new_length;
    return true;
}

static bool merge_sparse(struct registers *registers, struct bytes sketch)
{
    unsigned index = 0;
    for (size_t at = SKETCH_HEADER_BYTES; at < sketch.length;) {
        struct run run = read_run(sketch, at);
        if (run.size == 0 || index + run.length > SKETCH_REGISTERS)
            return false;
        for (unsigned i = index; run.rank > 0 && i < index + run.length; i++)
            registers->ranks[i] = (uint8_t)MAX(registers->ranks[i], run.rank);
        index += run.length;
        at += run.size;
    }
    return index == SKETCH_REGISTERS;
}

/* Returns the encoded length, or 0 if the sparse form cannot hold the registers within
 * `length_max`. */
static size_t encode_sparse(char *sketch, const struct registers *registers, size_t length_max)
{
    char *out = sketch + SKETCH_HEADER_BYTES;
    for (unsigned index = 0, end; index < SKETCH_REGISTERS; index = end) {
        unsigned rank = registers->ranks[index];
        for (end = index + 1; end < SKETCH_REGISTERS && registers->ranks[end] == rank;)
            end++;
        if (rank > SPARSE_RANK_MAX)
            return 0;
        out = write_run(out, rank, end - index);
        if ((size_t)(out - sketch) > length_max)
            return 0;
    }
    sketch[ENCODING_AT] = ENCODING_SPARSE;
    return (size_t)(out - sketch);
}

/* ---- Both encodings */

bool sketch_merge_into(struct registers *registers, struct bytes sketch)
{
    if (!sketch_is_dense(sketch))
        return merge_sparse(registers, sketch);
    merge_dense(registers, sketch.data);
    return true;
}

size_t sketch_encode(char *sketch, const struct registers *registers, size_t sparse_length_max)
{
    size_t length = encode_sparse(sketch, registers, sparse_length_max);
    return length > 0 ? length : encode_dense(sketch, registers);
}
