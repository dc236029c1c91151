/* A pattern consists of segments separated by stars, and each element of a segment matches one
 * byte. Each segment is matched at the first position where it fits, and the last segment at the
 * end of the text. Positions are tried one by one until near misses have cost as much as building a
 * table would. A bit-parallel search (Shift-And), which reads each byte once, then takes over. */
#include "core/base/glob.h"

#include <ctype.h>

enum { LETTERS = 256, WORDS_MAX = GLOB_PATTERN_BYTES_MAX / 64 };

static int fold(char letter, bool any_case)
{
    return any_case ? tolower((unsigned char)letter) : letter;
}

/* Matches a [...] class. `*at` is just past the opening bracket. A class that is never closed ends
 * with the pattern. */
static bool match_class(const char **at, const char *end, int letter, bool any_case)
{
    const char *next = *at;
    bool negated = next < end && *next == '^', found = false;
    for (next += negated; next < end && *next != ']'; next++) {
        if (*next == '\\' && end - next >= 2) {
            found |= fold(*++next, any_case) == letter;
        } else if (end - next >= 3 && next[1] == '-') {
            int from = fold(next[0], any_case), to = fold(next[2], any_case);
            found |= letter >= MIN(from, to) && letter <= MAX(from, to);
            next += 2;
        } else {
            found |= fold(*next, any_case) == letter;
        }
    }
    *at = next + (next < end);
    return found != negated;
}

/* Matches one letter against the element at `*at`, which is not a star, and steps past it. */
static bool match_element(const char **at, const char *end, char letter, bool any_case)
{
    char element = *(*at)++;
    if (element == '?')
        return true;
    if (element == '[')
        return match_class(at, end, fold(letter, any_case), any_case);
    if (element == '\\' && *at < end)
        element = *(*at)++;
    return fold(element, any_case) == fold(letter, any_case);
}

/* Returns the first position from `from` on where a segment of `count` elements matches, or
 * SIZE_MAX. */
static size_t search(struct bytes segment, size_t count, struct bytes text, size_t from,
                     bool any_case)
{
    size_t words = (count + 63) / 64;
    uint64_t masks[LETTERS * WORDS_MAX]; /* for each byte, the elements that match it */
    uint64_t fits[WORDS_MAX] = {0};      /* bit n: the first n + 1 elements end at this letter */
    memset(masks, 0, LETTERS * words * sizeof *masks);
    for (size_t letter = 0; letter < LETTERS; letter++) {
        const char *at = segment.data, *end = at + segment.length;
        for (size_t i = 0; i < count; i++)
            masks[letter * words + i / 64] |=
                (uint64_t)match_element(&at, end, (char)letter, any_case) << i % 64;
    }
    for (size_t position = from; position < text.length; position++) {
        const uint64_t *mask = masks + (uint8_t)text.data[position] * words;
        uint64_t carry = 1;
        for (size_t word = 0; word < words; word++) {
            uint64_t before = fits[word];
            fits[word] = (before << 1 | carry) & mask[word];
            carry = before >> 63;
        }
        if (fits[words - 1] >> (count - 1) % 64 & 1)
            return position + 1 - count;
    }
    return SIZE_MAX;
}

/* Returns the next position from `from` on where the segment at `start` may match, or SIZE_MAX. */
OUT_OF_LINE static size_t skip_ahead(const char *start, const char *end, struct bytes text,
                                     size_t from, bool any_case)
{
    const char *at = start;
    size_t count = 0;
    for (; at < end && *at != '*'; count++)
        match_element(&at, end, 0, any_case);
    if (count > text.length - from)
        return SIZE_MAX;
    if (at == end)
        return text.length - count;
    if (count == 0 || count > GLOB_PATTERN_BYTES_MAX)
        return from;
    return search((struct bytes){start, (size_t)(at - start)}, count, text, from, any_case);
}

/* On a mismatch only the latest star consumes one more byte, because backtracking to an earlier
 * star could gain nothing. */
static bool match(struct bytes pattern, struct bytes text, bool any_case)
{
    const char *at = pattern.data, *end = at + pattern.length, *after_star = NULL;
    size_t position = 0, star_position = 0, wasted = 0;
    while (position < text.length) {
        if (at < end && *at == '*') {
            after_star = ++at;
            star_position = position;
            if (at == end)
                return true;
        } else if (at < end && match_element(&at, end, text.data[position], any_case)) {
            position++;
        } else if (after_star) {
            wasted += (size_t)(at - after_star);
            at = after_star;
            star_position++;
            if (unlikely(wasted > LETTERS * pattern.length) &&
                (star_position = skip_ahead(at, end, text, star_position, any_case)) == SIZE_MAX)
                return false;
            position = star_position;
        } else {
            return false;
        }
    }
    while (at < end && *at == '*')
        at++;
    return at == end;
}

bool glob_match(struct bytes pattern, struct bytes text)
{
    return match(pattern, text, false);
}

bool glob_match_any_case(struct bytes pattern, struct bytes text)
{
    return match(pattern, text, true);
}
