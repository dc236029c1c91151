#include "core/base/words.h"

#include <ctype.h>

static bool is_space(char letter)
{
    return isspace((unsigned char)letter);
}

static int hex_value(char digit)
{
    return digit <= '9' ? digit - '0' : (digit | ('a' - 'A')) - 'a' + 10;
}

/* Reads one byte of a quoted word, which may be an escape. */
static const char *read_quoted(const char *at, const char *end, char quote, char *out)
{
    static const char letters[] = "nrtba", meanings[] = "\n\r\t\b\a";
    if (*at != '\\' || end - at < 2 || (quote == '\'' && at[1] != '\'')) {
        *out = *at;
        return at + 1;
    }
    if (at[1] == 'x' && end - at >= 4 && isxdigit((unsigned char)at[2]) &&
        isxdigit((unsigned char)at[3])) {
        *out = (char)(hex_value(at[2]) * 16 + hex_value(at[3]));
        return at + 4;
    }
    const char *letter = memchr(letters, at[1], sizeof letters - 1);
    *out = *(letter ? &meanings[letter - letters] : &at[1]);
    return at + 2;
}

enum word_result words_next(struct bytes *line, char *out, size_t *length)
{
    const char *at = line->data, *end = at + line->length;
    while (at < end && is_space(*at))
        at++;
    if (at == end)
        return WORD_END;

    *length = 0;
    while (at < end && !is_space(*at) && *at != '"' && *at != '\'')
        out[(*length)++] = *at++;
    if (at < end && !is_space(*at)) {
        char quote = *at++;
        while (at < end && *at != quote)
            at = read_quoted(at, end, quote, &out[(*length)++]);
        if (at == end || (++at < end && !is_space(*at)))
            return WORD_BAD_QUOTES;
    }
    *line = (struct bytes){at, (size_t)(end - at)};
    return WORD_FOUND;
}

void words_append_quoted(struct buffer *out, struct bytes word)
{
    bool is_plain = word.length > 0;
    for (size_t i = 0; i < word.length; i++)
        is_plain &= isgraph((unsigned char)word.data[i]) && !strchr("\"'\\", word.data[i]);
    struct bytes quote = is_plain ? BYTES("") : BYTES("\"");
    buffer_append(out, quote);
    buffer_append_escaped(out, word);
    buffer_append(out, quote);
}
