/* Splits a line into words, with the quoting of redis.conf and of inline commands: "double quotes"
 * with C escapes, and 'single quotes' with only \' escaped. */
#pragma once

#include "core/base/buffer.h"

enum word_result { WORD_FOUND, WORD_END, WORD_BAD_QUOTES };

/* Takes the next word off the front of `line` and writes it, unquoted, to `out`, which has room
 * for line->length bytes. */
enum word_result words_next(struct bytes *line, char *out, size_t *length);

/* Appends the word, in quotes if words_next needs them to read it back. */
void words_append_quoted(struct buffer *out, struct bytes word);
