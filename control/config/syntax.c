#include "control/config/syntax.h"

#include <ctype.h>
#include <errno.h>

#include "core/base/words.h"
#include "core/runtime/file.h"

struct bytes syntax_order_mark(struct bytes text)
{
    struct bytes mark = BYTES("\xef\xbb\xbf");
    return bytes_start_with(text, mark) ? mark : BYTES("");
}

/* Any line may start with a byte-order mark, because files are often joined with cat. */
struct config_line syntax_take_line(struct bytes *text)
{
    size_t start = syntax_order_mark(*text).length, end = start;
    while (end < text->length && text->data[end] != '\n' && text->data[end] != '\r')
        end++;
    while (start < end && isspace((unsigned char)text->data[start]))
        start++;
    if (start < end && text->data[start] == '#')
        start = end;
    bool is_pair =
        bytes_start_with((struct bytes){text->data + end, text->length - end}, BYTES("\r\n"));
    size_t taken = MIN(end + 1 + is_pair, text->length);
    struct config_line line = {.whole = {text->data, taken},
                               .content = {text->data + start, end - start},
                               .is_ended = taken > end};
    *text = (struct bytes){text->data + taken, text->length - taken};
    return line;
}

const char *syntax_find_typography(struct bytes word)
{
    static const char *const quotes[] = {"\u2018", "\u2019", "\u201c", "\u201d", "\u201e"};
    static const char *const spaces[] = {"\u00a0", "\u200b", "\u202f", "\u3000", "\ufeff"};
    for (size_t i = 0; i < ARRAY_COUNT(quotes); i++)
        if (bytes_start_with(word, bytes_of(quotes[i])))
            return "the line has curly quotes; use straight ones";
    for (size_t i = 0; i < ARRAY_COUNT(spaces); i++)
        if (memmem(word.data, word.length, spaces[i], strlen(spaces[i])))
            return "the line has a no-break or invisible space; type it again with plain ones";
    return NULL;
}

void syntax_write_word(struct buffer *out, struct bytes word)
{
    if (bytes_equal(word, BYTES("#")) || bytes_equal(word, BYTES("=")))
        buffer_printf(out, "\"%c\"", word.data[0]);
    else
        words_append_quoted(out, word);
}

const char *syntax_read_file(int descriptor, struct buffer *text)
{
    if (file_read_all(descriptor, CONFIG_FILE_BYTES_MAX, text))
        return NULL;
    return errno == EFBIG ? CONFIG_SIZE_FAULT : strerrordesc_np(errno);
}
