/* Parses mayflyctl's command line, using the command declarations of grammar.h. */
#pragma once

#include "control/ctl/grammar.h"
#include "core/base/buffer.h"

struct command_line {
    struct buffer name;                /* the words of the command's name so far */
    const struct ctl_command *command; /* NULL until the name is a whole command */
    json_t *common;                    /* the options that every command takes */
    json_t *request;
    size_t argument_count;
    const struct ctl_parameter *unfinished; /* a final option that lacks its value */
    struct buffer error;
};

/* Parses the words after the program's name, which is words[0]. At the first invalid word, it sets
 * `error` and returns false. */
MUST_CHECK bool invocation_read(struct command_line *invocation, int count, char **words);
/* Fills in the defaults. If a required parameter is missing, it sets `error` and returns false. */
MUST_CHECK bool invocation_finish(struct command_line *invocation);
void invocation_free(struct command_line *invocation);

/* Returns the argument that comes next, or NULL if the command takes no more. */
const struct ctl_parameter *invocation_next_argument(const struct command_line *invocation);
/* These return a new array of strings, for completion and suggestions. */
json_t *invocation_next_words(struct command_line *invocation);
json_t *invocation_option_names(const struct command_line *invocation);
json_t *parameter_choices(const struct ctl_parameter *parameter);
