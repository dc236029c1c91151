/* A pattern is stretches of one-letter elements, with stars between them. Each stretch is put at
 * the first place where it fits, and the last at the end. It is simply tried at one place after
 * another, until near misses have cost as much as a table would; a bit-parallel search (Shift-And)
 * then takes over, which reads each letter once. */
#include "core/base/glob.h"

#include <ctype.h>

enum { LETTERS = 256, WORDS_MAX = GLOB_PATTERN_BYTES_MAX / 64 };

static int fold(char letter, bool any_case)
{
    return any_case ? tolower((unsigned char)letter) : letter;
}

/* `*at` is just past the bracket. A class that is never closed ends with the pattern. */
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

/* Where the first fit of a stretch of `count` elements starts, from `from` on; else SIZE_MAX. */
static size_t search(struct bytes stretch, size_t count, struct bytes text, size_t from,
                     bool any_case)
{
    size_t words = (count + 63) / 64;
    uint64_t takers[LETTERS * WORDS_MAX]; /* for each letter, the elements that take it */
    uint64_t fits[WORDS_MAX] = {0};       /* bit n: the first n + 1 elements end at this letter */
    memset(takers, 0, LETTERS * words * sizeof *takers);
    for (size_t letter = 0; letter < LETTERS; letter++) {
        const char *at = stretch.data, *end = at + stretch.length;
        for (size_t i = 0; i < count; i++)
            takers[letter * words + i / 64] |=
                (uint64_t)match_element(&at, end, (char)letter, any_case) << i % 64;
    }
    for (size_t position = from; position < text.length; position++) {
        const uint64_t *takes = takers + (uint8_t)text.data[position] * words;
        uint64_t carry = 1;
        for (size_t word = 0; word < words; word++) {
            uint64_t before = fits[word];
            fits[word] = (before << 1 | carry) & takes[word];
            carry = before >> 63;
        }
        if (fits[words - 1] >> (count - 1) % 64 & 1)
            return position + 1 - count;
    }
    return SIZE_MAX;
}

/* The next place that is worth a try for the stretch at `start`, from `from` on; else SIZE_MAX. */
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

/* On a mismatch only the latest star takes one more letter: an earlier star could gain nothing. */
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
