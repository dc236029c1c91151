#include "tests/bench/load/template.h"

#include <stdio.h>

#include "core/base/bytes.h"

enum { FRAMING_MAX = 32 }; /* of a word */

static enum blank blank_of(struct bytes word)
{
    static const char *const names[] = {"{key}",    "{next}",  "{value}",  "{number}",
                                        "{member}", "{index}", "{degrees}"};
    enum blank blank = 0;
    while (blank < BLANK_NONE && !bytes_is(word, names[blank]))
        blank++;
    return blank;
}

const struct piece *template_of(const char *words)
{
    size_t count = 1;
    for (const char *at = words; *at; at++)
        count += *at == ' ';
    size_t room = strlen(words) + (count + 1) * FRAMING_MAX;
    struct piece *pieces = allocate((count + 1) * sizeof *pieces + room), *piece = pieces;
    char *text = (char *)(pieces + count + 1);
    *piece = (struct piece){text, (size_t)snprintf(text, room, "*%zu\r\n", count), BLANK_NONE};
    for (struct bytes rest = bytes_of(words); count--;) {
        struct bytes word = bytes_take_until(&rest, " ");
        if ((piece->blank = blank_of(word)) == BLANK_NONE) {
            piece->size +=
                (size_t)snprintf(text + piece->size, word.length + FRAMING_MAX, "$%zu\r\n%.*s\r\n",
                                 word.length, (int)word.length, word.data);
        } else {
            text += piece->size;
            *++piece = (struct piece){text, 0, BLANK_NONE};
        }
    }
    return pieces;
}
