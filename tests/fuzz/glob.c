/* Any pattern against any text, compared with a plain matcher that tries every way at once. The
 * first byte is the pattern's length. The next two repeat the starts of the pattern and the text,
 * which makes the near misses that the matcher treats apart. */
#include <ctype.h>
#include <stdlib.h>

#include "core/base/glob.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int folded(char letter, bool any_case)
{
    return any_case ? tolower((unsigned char)letter) : letter;
}

/* Whether the element at `*at`, which is no star, takes the letter. Steps past the element. */
static bool takes(struct bytes pattern, size_t *at, char given, bool any_case)
{
    const char *text = pattern.data;
    int letter = folded(given, any_case);
    size_t i = (*at)++;
    if (text[i] == '\\' && *at < pattern.length)
        return folded(text[(*at)++], any_case) == letter;
    if (text[i] != '[')
        return text[i] == '?' || folded(text[i], any_case) == letter;
    bool is_negated = ++i < pattern.length && text[i] == '^', is_in = false;
    for (i += is_negated; i < pattern.length && text[i] != ']'; i++) {
        bool is_escape = text[i] == '\\' && i + 1 < pattern.length;
        int from = folded(text[i += is_escape], any_case), to = from;
        if (!is_escape && i + 2 < pattern.length && text[i + 1] == '-')
            to = folded(text[i += 2], any_case);
        is_in |= (from <= letter && letter <= to) || (to <= letter && letter <= from);
    }
    *at = MIN(i + 1, pattern.length);
    return is_in != is_negated;
}

/* reached[n]: the pattern so far matches the first n letters. */
static bool matches(struct bytes pattern, struct bytes text, bool any_case)
{
    bool *reached = calloc(text.length + 1, sizeof *reached);
    reached[0] = true;
    for (size_t at = 0; at < pattern.length;) {
        if (pattern.data[at] == '*') {
            for (size_t n = 1; n <= text.length; n++)
                reached[n] |= reached[n - 1];
            at++;
            continue;
        }
        for (size_t n = text.length; n > 0; n--)
            reached[n] =
                reached[n - 1] && takes(pattern, &(size_t){at}, text.data[n - 1], any_case);
        reached[0] = false;
        takes(pattern, &at, 0, any_case);
    }
    bool result = reached[text.length];
    free(reached);
    return result;
}

/* With its second byte that many more times, in a block of just its size. */
static struct bytes stretched(const uint8_t *data, size_t length, size_t more)
{
    size_t head = MIN(length, (size_t)1);
    more = length < 2 ? 0 : more;
    char *copy = memcpy(malloc(length + more), data, head);
    memset(copy + head, more ? data[1] : 0, more);
    memcpy(copy + head + more, data + head, length - head);
    return (struct bytes){copy, length + more};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 3)
        return 0;
    size_t split = 3 + MIN((size_t)data[0], size - 3);
    struct bytes pattern = stretched(data + 3, split - 3, data[1]);
    struct bytes text = stretched(data + split, size - split, (size_t)4 * data[2]);
    assert(glob_match(pattern, text) == matches(pattern, text, false));
    assert(glob_match_any_case(pattern, text) == matches(pattern, text, true));
    free((char *)pattern.data);
    free((char *)text.data);
    return 0;
}
