/* The lines and words of a config file, for whoever reads or writes one. */
#pragma once

#include "core/base/buffer.h"

enum { CONFIG_FILE_BYTES_MAX = 4 * MIB };
#define CONFIG_SIZE_FAULT "a config file can have 4 MiB at most"

struct config_line {
    struct bytes whole;   /* with its end, if it has one */
    struct bytes content; /* from its first word to before its end; empty for a comment */
    bool is_ended;
};

/* Takes the next line off the front of `text`. LF, CRLF and CR each end one. */
struct config_line syntax_take_line(struct bytes *text);
/* The byte-order mark that `text` starts with, or nothing. */
struct bytes syntax_order_mark(struct bytes text);
/* What a word processor or a web page has slipped into a word that has no quotes, or NULL. */
const char *syntax_find_typography(struct bytes word);

/* Appends a word so that it reads back, and starts no comment. */
void syntax_write_word(struct buffer *out, struct bytes word);

/* Appends a file's text. Returns NULL or the cause of a failure. */
MUST_CHECK const char *syntax_read_file(int descriptor, struct buffer *text);
