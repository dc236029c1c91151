/* The lines and words of a config file, shared by the code that reads and writes one. */
#pragma once

#include "core/base/buffer.h"

enum { CONFIG_FILE_BYTES_MAX = 4 * MIB };
#define CONFIG_SIZE_FAULT "a config file can have 4 MiB at most"

struct config_line {
    struct bytes whole;   /* including any line ending */
    struct bytes content; /* from the first word to the line ending; empty for a comment */
    bool is_ended;
};

/* Removes the next line from the front of `text`. A line ends with LF, CRLF or CR. */
struct config_line syntax_take_line(struct bytes *text);
/* Returns the byte-order mark at the start of `text`, or empty bytes. */
struct bytes syntax_order_mark(struct bytes text);
/* Returns an error message if an unquoted word has curly quotes or special spaces, as text pasted
 * from a web page often does. Otherwise returns NULL. */
const char *syntax_find_typography(struct bytes word);

/* Appends a word, quoted if necessary so that it reads back unchanged and starts no comment. */
void syntax_write_word(struct buffer *out, struct bytes word);

/* Appends a file's text. Returns NULL on success, or the reason for the failure. */
MUST_CHECK const char *syntax_read_file(int descriptor, struct buffer *text);
