/* An ACL selector: a set of commands, and the keys, channels and databases that they may use. A
 * user may run a request if a single one of its selectors allows all of the request.
 *
 * Command rules are stored as given, except those that a later rule overrides, and the `allowed`
 * bitmap is derived from them. A listed or saved selector therefore loads back with the same
 * permissions. */
#pragma once

#include "core/engine/command/command.h"
#include "core/session/acl/entries.h"

enum acl_right { RIGHT_READ = 1 << 0, RIGHT_WRITE = 1 << 1, RIGHT_BOTH = RIGHT_READ | RIGHT_WRITE };

enum acl_rule_flag {
    RULE_ALLOWS = 1 << 0,
    RULE_OF_CATEGORY = 1 << 1,       /* `number` is the category's bit */
    RULE_OF_COMMAND = 1 << 2,        /* `number` is the command's id */
    RULE_OF_FIRST_ARGUMENT = 1 << 3, /* `number` is the command's id */
    RULE_IS_IN_FORCE = 1 << 4,       /* a first-argument rule that no later rule overrides */
};

struct acl_selector {
    uint64_t allowed[COMMANDS_MAX / 64];
    bool starts_from_all_commands, has_all_keys, has_all_channels;
    /* A pattern's `number` is the length of its literal prefix. A key pattern's `flags` are its
     * enum acl_right bits. */
    struct acl_entries keys, channels;
    struct acl_entries rules; /* in lower case, without the leading + or - */
    /* Unless this is set, every database is allowed. An entry's `number` is a database's. */
    bool limits_databases;
    struct acl_entries databases;
};

#define ACL_SYNTAX_ERROR "Syntax error"
#define ACL_MEMORY_ERROR "There is no memory for it"
#define ACL_COUNT_ERROR "A user can have at most 10000 passwords, patterns, rules and selectors"

/* Applies one rule. Returns NULL on success, or an error message. */
const char *acl_selector_apply(struct acl_selector *selector, struct bytes rule);
/* Computes `allowed`. Call this after the last rule and before the selector is used. */
void acl_selector_finish(struct acl_selector *selector);

size_t acl_selector_entry_count(const struct acl_selector *selector);
/* Returns false if memory runs out. The caller must free the copy in either case. */
MUST_CHECK bool acl_selector_copy(struct acl_selector *copy, const struct acl_selector *selector);
void acl_selector_free(struct acl_selector *selector);

/* Each of these functions appends rules to `out`, with a space before every rule. */
void acl_selector_describe_keys(struct buffer *out, const struct acl_selector *selector);
void acl_selector_describe_channels(struct buffer *out, const struct acl_selector *selector);
void acl_selector_describe_databases(struct buffer *out, const struct acl_selector *selector);
void acl_selector_describe_commands(struct buffer *out, const struct acl_selector *selector);

/* Returns whether the text has no whitespace and no NUL, and so is one word in an ACL file. */
bool acl_is_one_word(struct bytes text);
/* Returns the bit number of the category, or -1 if there is no such category. */
int acl_category_named(struct bytes name);
