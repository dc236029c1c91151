/* mayflyctl's commands. Each is declared once, in its noun's file; dispatch, --help, bash
 * completion and the man page all derive from the declaration:
 *
 *     static const struct ctl_command commands[] = {
 *         {.name = "nic bind", .summary = "Bind a NIC to DPDK", .run = bind_nic,
 *          .arguments = {{.name = "device", .value = "DEVICE", .help = "The PCI address"}},
 *          .options = {{.name = "force", .help = "Bind the NIC even if it is in use"}}},
 *     };
 *     REGISTER_CTL_COMMANDS(commands)
 */
#pragma once

#include <jansson.h>

#include "core/base/base.h"

enum exit_code { EXIT_DONE, EXIT_REFUSED, EXIT_USAGE, EXIT_UNREACHABLE };

enum { CTL_ARGUMENTS_MAX = 3, CTL_OPTIONS_MAX = 12 };

enum ctl_parameter_flag {
    CTL_OPTIONAL = 1, /* an argument that may be omitted */
    CTL_REPEATED = 2, /* a last argument that repeats; the request holds an array */
    CTL_REQUIRED = 4, /* an option that must be given */
    CTL_PATH = 8,     /* bash completes file names */
};

/* An argument or an option. */
struct ctl_parameter {
    const char *name;  /* the member's name in the request, and an option's long name */
    const char *value; /* the placeholder in usage; NULL for a switch, "a|b" for a choice */
    const char *help;
    unsigned flags;
    int64_t min, max;         /* if `max` is set, the value is an integer in this range */
    const char *initial;      /* the default value */
    json_t *(*suggest)(void); /* for completion: a new array of strings, or NULL */
    char letter;              /* the option's short form, or 0 */
};

struct ctl_command {
    const char *name;    /* a noun, followed by a verb if the noun has several commands */
    const char *summary; /* one line */
    const char *details; /* optional sentences, which are wrapped for display */
    struct ctl_parameter arguments[CTL_ARGUMENTS_MAX], options[CTL_OPTIONS_MAX];
    /* Runs the command; NULL means client_ask. `request` holds the command's name as "request", and
     * a member for each parameter. Whatever is left in `result` is displayed and released, even on
     * failure. The function explains a failure with display_error. */
    enum exit_code (*run)(json_t *request, json_t **result);
    const char *example; /* the words after "mayflyctl", or NULL */
};

void ctl_register(const struct ctl_command *table, size_t count);

#define REGISTER_CTL_COMMANDS(table)                                                               \
    AT_LOAD(register_##table)                                                                      \
    {                                                                                              \
        ctl_register(table, ARRAY_COUNT(table));                                                   \
    }

/* Returns the commands in alphabetical order of their nouns, and NULL after the last. */
const struct ctl_command *ctl_command_at(size_t index);
const struct ctl_command *ctl_command_named(const char *name);
/* Whether the command's name starts with those whole words. Every name starts with "". */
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
