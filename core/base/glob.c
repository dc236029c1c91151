#include "core/base/glob.h"

#include <ctype.h>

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

/* On a mismatch only the latest star takes one more letter: an earlier star could gain nothing. */
static bool match(struct bytes pattern, struct bytes text, bool any_case)
{
    const char *at = pattern.data, *end = at + pattern.length, *after_star = NULL;
    size_t position = 0, star_position = 0;
    while (position < text.length) {
        if (at < end && *at == '*') {
            after_star = ++at;
            star_position = position;
            if (at == end)
                return true;
        } else if (at < end && match_element(&at, end, text.data[position], any_case)) {
            position++;
        } else if (after_star) {
            at = after_star;
            position = ++star_position;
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
