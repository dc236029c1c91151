/* The flags that a script declares in its shebang line, or a function when it is registered. */
#pragma once

#include "core/base/buffer.h"

/* The bits are in the order of script_flag_names. */
enum script_flag {
    SCRIPT_NO_WRITES = 1 << 0,
    SCRIPT_ALLOW_OOM = 1 << 1,
    SCRIPT_ALLOW_STALE = 1 << 2,
    SCRIPT_NO_CLUSTER = 1 << 3,
    SCRIPT_ALLOW_CROSS_SLOT_KEYS = 1 << 4,

    SCRIPT_HAS_NO_SHEBANG = 1 << 8,
};

/* The names of the flags, terminated by NULL. */
extern const char *const script_flag_names[];

/* Returns the flag with that name, or 0 if there is none. */
uint32_t script_flag_named(struct bytes name);
/* Returns the command flags, adjusted for the flags that the script declares. */
uint32_t script_flags_apply(uint32_t script_flags, uint32_t command_flags);

bool shebang_is_present(struct bytes source);
/* Sets `*line` to the first line without its "#!". Returns false if the line has no newline. */
MUST_CHECK bool shebang_line(struct bytes source, struct bytes *line);
/* Removes the next word and the blanks after it from the line, and returns the word. The first word
 * may be empty. */
struct bytes shebang_next_word(struct bytes *line);
/* Removes the prefix from the word, ignoring case. Returns whether the word had the prefix. */
bool shebang_take_prefix(struct bytes *word, const char *prefix);
/* Returns the source without its shebang line. The newline stays, so that line numbers are kept. */
struct bytes shebang_skip(struct bytes source);

/* Parses the flags of an EVAL script. On failure `error`, which may be NULL, holds the error
 * reply. */
MUST_CHECK bool shebang_read_flags(struct bytes source, uint32_t *flags, struct buffer *error);
