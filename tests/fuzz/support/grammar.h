/* Turns a fuzzer's bytes into requests, by the syntax that each command declares. Most words suit
 * their place and come from small pools, so that commands meet each other's keys; some do not. */
#pragma once

#include "core/base/buffer.h"
#include "core/engine/command/command.h"

enum { GRAMMAR_WORDS_MAX = 48 };

struct grammar {
    struct bytes input;
    struct bytes last_bulk; /* the caller's: offered as a payload, a token or a script's name */
    size_t argc;
    struct bytes argv[GRAMMAR_WORDS_MAX];
    unsigned announced; /* by a word such as numkeys, for the next list */
};

/* Below `bound`, which is at most 256. 0 once the input has run out. */
unsigned grammar_draw(struct grammar *grammar, size_t bound);
void grammar_add(struct grammar *grammar, struct bytes word);
/* Adds the command's name and some arguments. */
void grammar_add_command(struct grammar *grammar, const struct command *command);
