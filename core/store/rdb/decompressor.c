/* LZF is a series of tokens. The top three bits of a token's first byte say what it is:
 *
 *     000LLLLL                      L + 1 literal bytes follow
 *     LLLDDDDD DDDDDDDD             copy L + 2 bytes, from D + 1 bytes back
 *     111DDDDD LLLLLLLL DDDDDDDD    copy L + 9 bytes, from D + 1 bytes back */
#include "core/store/rdb/decompressor.h"

enum { LENGTH_SHIFT = 5, LOW_BITS = (1 << LENGTH_SHIFT) - 1, LONG_REFERENCE = 7, MATCH_MIN = 2 };

static bool copy_reference(struct decompressor *state, char *out, size_t capacity)
{
    const uint8_t *token = state->reference;
    size_t length = (size_t)(token[0] >> LENGTH_SHIFT);
    bool is_long = length == LONG_REFERENCE;
    if (state->reference_bytes < 2 + is_long)
        return true;
    length += MATCH_MIN + (is_long ? token[1] : 0U);
    size_t distance = ((size_t)(token[0] & LOW_BITS) << 8 | token[1 + is_long]) + 1;
    if (distance > state->length || length > capacity - state->length)
        return false;
    /* A match may overlap its own output, and then repeats the same bytes. */
    const char *from = out + state->length - distance;
    for (size_t count; length; length -= count, distance += count, state->length += count)
        memcpy(out + state->length, from, count = MIN(length, distance));
    state->reference_bytes = 0;
    return true;
}

bool decompressor_add(struct decompressor *state, struct bytes input, bool is_last, char *out,
                      size_t capacity)
{
    for (size_t at = 0; at < input.length;) {
        if (state->literals_left) {
            size_t count = MIN(state->literals_left, input.length - at);
            if (count > capacity - state->length)
                return false;
            memcpy(out + state->length, input.data + at, count);
            at += count;
            state->length += count;
            state->literals_left -= count;
            continue;
        }
        uint8_t byte = (uint8_t)input.data[at++];
        if (!state->reference_bytes && byte <= LOW_BITS) {
            state->literals_left = byte + 1U;
            continue;
        }
        state->reference[state->reference_bytes++] = byte;
        if (!copy_reference(state, out, capacity))
            return false;
    }
    return !is_last ||
           (state->length == capacity && !state->literals_left && !state->reference_bytes);
}
