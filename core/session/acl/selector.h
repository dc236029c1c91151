/* A selector: commands, and the keys and channels that they may name. A user may run whatever one
 * of its selectors allows as a whole.
 *
 * The rules about commands are kept as they were given, less those that a later one overrides, and
 * `allowed` is worked out from them. So what is listed or saved gives the same rights again. */
#pragma once

#include "core/engine/command/command.h"
#include "core/session/acl/entries.h"

enum acl_right { RIGHT_READ = 1 << 0, RIGHT_WRITE = 1 << 1, RIGHT_BOTH = RIGHT_READ | RIGHT_WRITE };

enum acl_rule_flag {
    RULE_ALLOWS = 1 << 0,
    RULE_OF_CATEGORY = 1 << 1,       /* `number` is the category's bit */
    RULE_OF_COMMAND = 1 << 2,        /* `number` is the command's id */
    RULE_OF_FIRST_ARGUMENT = 1 << 3, /* the same */
    RULE_IS_IN_FORCE = 1 << 4,       /* of a first argument: no later rule covers its command */
};

struct acl_selector {
    uint64_t allowed[COMMANDS_MAX / 64];
    bool starts_from_all_commands, has_all_keys, has_all_channels;
    /* A pattern's `number` is the length of its literal start; a key pattern's flags are rights. */
    struct acl_entries keys, channels;
    struct acl_entries rules; /* in lower case, without their signs */
};

#define ACL_SYNTAX_FAULT "Syntax error"
#define ACL_MEMORY_FAULT "There is no memory for it"
#define ACL_COUNT_FAULT "A user can have at most 10000 passwords, patterns, rules and selectors"

/* Returns NULL, or what is wrong with the rule. */
const char *acl_selector_apply(struct acl_selector *selector, struct bytes rule);
/* After the last rule, and before any use. */
void acl_selector_finish(struct acl_selector *selector);

size_t acl_selector_entry_count(const struct acl_selector *selector);
/* False if memory has run out; the copy must be freed even so. */
MUST_CHECK bool acl_selector_copy(struct acl_selector *copy, const struct acl_selector *selector);
void acl_selector_free(struct acl_selector *selector);

/* Each adds rules with a space before every one. */
void acl_selector_describe_keys(struct buffer *out, const struct acl_selector *selector);
void acl_selector_describe_channels(struct buffer *out, const struct acl_selector *selector);
void acl_selector_describe_commands(struct buffer *out, const struct acl_selector *selector);

/* Whether it can stand as one word in a file: it holds no space and no zero. */
bool acl_is_one_word(struct bytes text);
/* The number of the category's bit, or -1. */
int acl_category_named(struct bytes name);
