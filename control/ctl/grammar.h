/* mayflyctl's commands. Each is declared once, in its noun's file; dispatch, --help, bash
 * completion and the man page all derive from the declaration:
 *
 *     static const struct ctl_command commands[] = {
 *         {"nic bind", "Hand a NIC to DPDK", "More about it, for --help and the man page.",
 *          .arguments = {{"device", "DEVICE", "A PCI address"}},
 *          .options = {{"force", NULL, "Even if it carries an address"}}, .run = bind_nic},
 *     };
 *     REGISTER_CTL_COMMANDS(commands)
 */
#pragma once

#include <jansson.h>

#include "core/base/base.h"

enum exit_code { EXIT_DONE, EXIT_REFUSED, EXIT_USAGE, EXIT_UNREACHABLE };

enum { CTL_ARGUMENTS_MAX = 3, CTL_OPTIONS_MAX = 8 };

enum ctl_parameter_flag {
    CTL_OPTIONAL = 1, /* of an argument */
    CTL_REPEATED = 2, /* of the last argument: the request has an array */
    CTL_REQUIRED = 4, /* of an option */
    CTL_PATH = 8,     /* bash completes file names */
};

/* An argument or an option. */
struct ctl_parameter {
    const char *name;  /* in the request, and after an option's dashes */
    const char *value; /* as usage shows it. NULL: a switch. "a|b": one of those words. */
    const char *help;
    unsigned flags;
    int64_t min, max;         /* with a `max` it is a whole number, in the request too */
    const char *initial;      /* what the request has if the user gives none */
    json_t *(*suggest)(void); /* for completion: a new array of strings, or NULL */
    char letter;              /* an option's short form */
};

struct ctl_command {
    const char *name;    /* a noun, and a verb if it has several */
    const char *summary; /* one line */
    const char *details; /* sentences, or NULL; they are wrapped */
    struct ctl_parameter arguments[CTL_ARGUMENTS_MAX], options[CTL_OPTIONS_MAX];
    /* `request` has the command's name as "request", and a member for each parameter that was
     * given. Whatever this leaves in `result` is displayed and released, even on failure. It
     * explains a failure with display_error. NULL stands for client_ask. */
    enum exit_code (*run)(json_t *request, json_t **result);
    const char *example; /* the words after "mayflyctl", or NULL */
};

void ctl_register(const struct ctl_command *table, size_t count);

#define REGISTER_CTL_COMMANDS(table)                                                               \
    AT_LOAD(register_##table)                                                                      \
    {                                                                                              \
        ctl_register(table, ARRAY_COUNT(table));                                                   \
    }

/* In alphabetical order of their nouns; NULL after the last. */
const struct ctl_command *ctl_command_at(size_t index);
const struct ctl_command *ctl_command_named(const char *name);
/* Whether its name starts with those whole words. Every name starts with "". */
bool ctl_command_is_under(const struct ctl_command *command, const char *words);

/* The options that every command takes. */
extern const struct ctl_parameter ctl_common_options[CTL_OPTIONS_MAX];

// NOLINTBEGIN(bugprone-macro-parentheses): `each` is declared here
#define FOR_EACH_PARAMETER(each, array)                                                            \
    for (const struct ctl_parameter *each = (array);                                               \
         each < (array) + ARRAY_COUNT(array) && each->name; each++)
// NOLINTEND(bugprone-macro-parentheses)

static inline const char *ctl_text(const json_t *request, const char *name)
{
    return json_string_value(json_object_get(request, name));
}

static inline json_int_t ctl_number(const json_t *request, const char *name)
{
    return json_integer_value(json_object_get(request, name));
}

static inline bool ctl_switch(const json_t *request, const char *name)
{
    return json_is_true(json_object_get(request, name));
}
