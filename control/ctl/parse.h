/* Reads a command line by the grammar. */
#pragma once

#include "control/ctl/grammar.h"
#include "core/base/buffer.h"

struct command_line {
    struct buffer name;                /* the words that lead to a command, so far */
    const struct ctl_command *command; /* NULL if they name none yet */
    json_t *common;                    /* the options that every command takes */
    json_t *request;
    size_t argument_count;
    const struct ctl_parameter *unfinished; /* the option whose value is missing at the end */
    struct buffer error;
};

/* Takes the words after the program's name, at words[0]. False, with `error` set, at the first one
 * that is wrong. */
MUST_CHECK bool invocation_read(struct command_line *invocation, int count, char **words);
/* Fills in defaults. False, with `error` set, if something is missing. */
MUST_CHECK bool invocation_finish(struct command_line *invocation);
void invocation_free(struct command_line *invocation);

/* NULL if the command takes no more. */
const struct ctl_parameter *invocation_next_argument(const struct command_line *invocation);
/* Each is a new array of strings. */
json_t *invocation_next_words(struct command_line *invocation);
json_t *invocation_option_names(const struct command_line *invocation);
json_t *parameter_choices(const struct ctl_parameter *parameter);
