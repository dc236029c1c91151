/* The flags that a script declares in its first line, or a function when it is registered. */
#pragma once

#include "core/base/buffer.h"

/* In the order of script_flag_names. */
enum script_flag {
    SCRIPT_NO_WRITES = 1 << 0,
    SCRIPT_ALLOW_OOM = 1 << 1,
    SCRIPT_ALLOW_STALE = 1 << 2,
    SCRIPT_NO_CLUSTER = 1 << 3,
    SCRIPT_ALLOW_CROSS_SLOT_KEYS = 1 << 4,

    SCRIPT_HAS_NO_SHEBANG = 1 << 8,
};

/* Ends with NULL. */
extern const char *const script_flag_names[];

/* 0 if there is no such flag. */
uint32_t script_flag_named(struct bytes name);
/* A command's flags, as a script with those changes them. */
uint32_t script_flags_apply(uint32_t script_flags, uint32_t command_flags);

bool shebang_is_present(struct bytes source);
/* The first line, from after "#!". False if it has no end. */
MUST_CHECK bool shebang_line(struct bytes source, struct bytes *line);
/* Takes the line's next word, and the blanks after it. The first one may be empty. */
struct bytes shebang_next_word(struct bytes *line);
/* Takes the prefix off, if the word has it in any case. */
bool shebang_take_prefix(struct bytes *word, const char *prefix);
/* All but that line, whose line break stays so that lines keep their numbers. */
struct bytes shebang_skip(struct bytes source);

/* Of an EVAL script. On failure `error`, which may be NULL, holds the reply's text. */
MUST_CHECK bool shebang_read_flags(struct bytes source, uint32_t *flags, struct buffer *error);
