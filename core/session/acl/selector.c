#include "core/session/acl/selector.h"

#include <ctype.h>

#include "core/base/number.h"
#include "core/session/acl/names.h"

#define UNKNOWN_NAME_ERROR "Unknown command or category name in ACL"
#define AFTER_ALL_ERROR(flag, reset, what)                                                         \
    "Adding a pattern after the * pattern (or the '" flag "' flag) is not valid and does not "     \
    "have any effect. Try '" reset "' to start with an empty list of " what

bool acl_is_one_word(struct bytes text)
{
    for (size_t i = 0; i < text.length; i++)
        if (!text.data[i] || isspace((unsigned char)text.data[i]))
            return false;
    return true;
}

int acl_category_named(struct bytes name)
{
    for (int i = 0; command_category_names[i]; i++)
        if (bytes_is(name, command_category_names[i]))
            return i;
    return -1;
}

static struct bytes skip(struct bytes text, size_t length)
{
    return (struct bytes){text.data + length, text.length - length};
}

/* ---- Patterns */

static const char *add_pattern(struct acl_entries *list, struct bytes pattern, unsigned rights)
{
    struct acl_entry *entry = acl_entries_add(list, pattern);
    if (!entry)
        return ACL_MEMORY_ERROR;
    entry->flags |= (uint16_t)rights;
    while (entry->number < pattern.length && !strchr("*?[\\", pattern.data[entry->number]))
        entry->number++;
    return NULL;
}

/* Parses a rule of the form ~pattern, %R~pattern, %W~pattern or %RW~pattern. */
static const char *add_key_pattern(struct acl_selector *selector, struct bytes rule)
{
    if (selector->has_all_keys)
        return AFTER_ALL_ERROR("allkeys", "resetkeys", "patterns");
    unsigned rights = rule.data[0] == '~' ? RIGHT_BOTH : 0;
    size_t at = rights ? 0 : 1;
    for (; at < rule.length && strchr("RrWw", rule.data[at]); at++)
        rights |= toupper(rule.data[at]) == 'R' ? RIGHT_READ : RIGHT_WRITE;
    if (!rights || at == rule.length || rule.data[at] != '~')
        return ACL_SYNTAX_ERROR;
    return add_pattern(&selector->keys, skip(rule, at + 1), rights);
}

static const char *add_channel_pattern(struct acl_selector *selector, struct bytes rule)
{
    return selector->has_all_channels ? AFTER_ALL_ERROR("allchannels", "resetchannels", "channels")
                                      : add_pattern(&selector->channels, skip(rule, 1), 0);
}

/* ---- Commands */

/* Sets the rule's flags and number to what `name` refers to. Returns NULL or an error message. */
static const char *resolve(struct bytes name, struct acl_entry *rule)
{
    const struct command *command = command_named(name);
    int category = name.length && name.data[0] == '@' ? acl_category_named(skip(name, 1)) : -1;
    if (command || category >= 0) {
        rule->flags |= command ? RULE_OF_COMMAND : RULE_OF_CATEGORY;
        rule->number = (uint16_t)(command ? command->id : (unsigned)category);
        return NULL;
    }
    if (acl_is_absent_name(name))
        return NULL;
    const char *bar = memrchr(name.data, '|', name.length);
    if (!bar || !(rule->flags & RULE_ALLOWS) ||
        !(command = command_named((struct bytes){name.data, (size_t)(bar - name.data)})))
        return UNKNOWN_NAME_ERROR;
    if (command->container)
        return "Allowing first-arg of a subcommand is not supported";
    if (bar == name.data + name.length - 1)
        return ACL_SYNTAX_ERROR;
    rule->flags |= RULE_OF_FIRST_ARGUMENT;
    rule->number = (uint16_t)command->id;
    return command->first_subcommand ? UNKNOWN_NAME_ERROR : NULL;
}

static const char *add_command_rule(struct acl_selector *selector, struct bytes rule)
{
    char lower[ACL_TEXT_BYTES_MAX];
    struct bytes name = {lower, rule.length - 1};
    for (size_t i = 0; i < rule.length - 1; i++)
        lower[i] = (char)tolower((unsigned char)rule.data[i + 1]);
    struct acl_entry meaning = {.flags = rule.data[0] == '+' ? RULE_ALLOWS : 0};
    const char *fault = resolve(name, &meaning);
    if (fault)
        return fault;
    acl_entries_remove(&selector->rules, name, acl_name_is_within);
    struct acl_entry *entry = acl_entries_add(&selector->rules, name);
    if (!entry)
        return ACL_MEMORY_ERROR;
    entry->flags = meaning.flags;
    entry->number = meaning.number;
    return NULL;
}

/* ---- Databases */

static void reset_databases(struct acl_selector *selector, bool is_limited)
{
    selector->limits_databases = is_limited;
    acl_entries_free(&selector->databases);
}

/* Parses the list of a db=0,1 rule, which replaces the earlier databases. */
static const char *set_databases(struct acl_selector *selector, struct bytes list)
{
    reset_databases(selector, true);
    if (!list.length || list.data[list.length - 1] == ',')
        return ACL_SYNTAX_ERROR;
    while (list.length) {
        struct bytes digits = bytes_take_before(&list, BYTES(","));
        int64_t number;
        if (!parse_integer(digits, &number))
            return ACL_SYNTAX_ERROR;
        if (number < 0 || number > INT32_MAX)
            return "The provided database ID is out of range";
        struct acl_entry *entry = acl_entries_add(&selector->databases, digits);
        if (!entry)
            return ACL_MEMORY_ERROR;
        entry->number = (uint16_t)MIN(number, UINT16_MAX); /* no server has that many */
    }
    return NULL;
}

/* ---- Rules */

static bool apply_keyword(struct acl_selector *selector, struct bytes rule)
{
    const struct {
        const char *all, *also_all, *none, *also_none;
        bool *has_all;
        struct acl_entries *list;
    } kinds[] = {
        {.all = "allkeys",
         .also_all = "~*",
         .none = "resetkeys",
         .also_none = "resetkeys",
         .has_all = &selector->has_all_keys,
         .list = &selector->keys},
        {.all = "allchannels",
         .also_all = "&*",
         .none = "resetchannels",
         .also_none = "resetchannels",
         .has_all = &selector->has_all_channels,
         .list = &selector->channels},
        {.all = "allcommands",
         .also_all = "+@all",
         .none = "nocommands",
         .also_none = "-@all",
         .has_all = &selector->starts_from_all_commands,
         .list = &selector->rules},
    };
    for (size_t i = 0; i < ARRAY_COUNT(kinds); i++) {
        bool gives = bytes_is(rule, kinds[i].all) || bytes_is(rule, kinds[i].also_all);
        if (gives || bytes_is(rule, kinds[i].none) || bytes_is(rule, kinds[i].also_none)) {
            *kinds[i].has_all = gives;
            acl_entries_free(kinds[i].list);
            return true;
        }
    }
    return false;
}

const char *acl_selector_apply(struct acl_selector *selector, struct bytes rule)
{
    if (apply_keyword(selector, rule))
        return NULL;
    if (bytes_is(rule, "alldbs") || bytes_is(rule, "resetdbs")) {
        reset_databases(selector, bytes_is(rule, "resetdbs"));
        return NULL;
    }
    bool names_databases = bytes_is((struct bytes){rule.data, MIN(rule.length, 3)}, "db=");
    if (!rule.length || !acl_is_one_word(rule) ||
        !(names_databases || strchr("~%&+-", rule.data[0])))
        return ACL_SYNTAX_ERROR;
    if (rule.length > ACL_TEXT_BYTES_MAX)
        return "A rule cannot be longer than 4096 bytes";
    if (acl_selector_entry_count(selector) > ACL_ENTRIES_MAX)
        return ACL_COUNT_ERROR;
    if (names_databases)
        return set_databases(selector, skip(rule, strlen("db=")));
    if (rule.data[0] == '&')
        return add_channel_pattern(selector, rule);
    return strchr("+-", rule.data[0]) ? add_command_rule(selector, rule)
                                      : add_key_pattern(selector, rule);
}

static bool covers(const struct acl_entry *rule, const struct command *command)
{
    if (rule->flags & RULE_OF_CATEGORY)
        return command->categories >> rule->number & 1;
    return command->id == rule->number ||
           (command->container && command->container->id == rule->number);
}

void acl_selector_finish(struct acl_selector *selector)
{
    const struct acl_entry *last_rule[COMMANDS_MAX] = {0};
    const struct command *command;
    ACL_EACH (rule, &selector->rules)
        if (rule->flags & (RULE_OF_CATEGORY | RULE_OF_COMMAND))
            for (size_t id = 0; (command = command_at(id)); id++)
                last_rule[id] = covers(rule, command) ? rule : last_rule[id];

    memset(selector->allowed, 0, sizeof selector->allowed);
    for (size_t id = 0; id < COMMANDS_MAX; id++)
        if (last_rule[id] ? last_rule[id]->flags & RULE_ALLOWS : selector->starts_from_all_commands)
            selector->allowed[id / 64] |= (uint64_t)1 << id % 64;

    ACL_EACH (rule, &selector->rules) {
        rule->flags &= (uint16_t)~RULE_IS_IN_FORCE;
        if (rule->flags & RULE_OF_FIRST_ARGUMENT &&
            (!last_rule[rule->number] || last_rule[rule->number] < rule))
            rule->flags |= RULE_IS_IN_FORCE;
    }
    /* A read-write * pattern becomes allkeys. It is listed as ~*, and no pattern may follow that
     * rule. */
    const struct acl_entry *star = acl_entries_find(&selector->keys, BYTES("*"));
    if (star && star->flags == RIGHT_BOTH)
        apply_keyword(selector, BYTES("allkeys"));
}

size_t acl_selector_entry_count(const struct acl_selector *selector)
{
    return selector->keys.count + selector->channels.count + selector->rules.count +
           MAX(selector->databases.count, (size_t)selector->limits_databases);
}

bool acl_selector_copy(struct acl_selector *copy, const struct acl_selector *selector)
{
    *copy = *selector;
    copy->keys = acl_entries_copy(&selector->keys);
    copy->channels = acl_entries_copy(&selector->channels);
    copy->rules = acl_entries_copy(&selector->rules);
    copy->databases = acl_entries_copy(&selector->databases);
    return !copy->databases.records.failed && !copy->keys.records.failed &&
           !copy->channels.records.failed && !copy->rules.records.failed;
}

void acl_selector_free(struct acl_selector *selector)
{
    acl_entries_free(&selector->keys);
    acl_entries_free(&selector->channels);
    acl_entries_free(&selector->rules);
    acl_entries_free(&selector->databases);
}

/* ---- Formatting a selector as rules */

static void describe(struct buffer *out, const char *sign, const struct acl_entry *entry)
{
    buffer_printf(out, " %s%.*s", sign, entry->length, entry->text);
}

void acl_selector_describe_keys(struct buffer *out, const struct acl_selector *selector)
{
    static const char *const signs[] = {
        [RIGHT_READ] = "%R~", [RIGHT_WRITE] = "%W~", [RIGHT_BOTH] = "~"};
    if (selector->has_all_keys)
        buffer_append(out, BYTES(" ~*"));
    ACL_EACH (pattern, &selector->keys)
        describe(out, signs[pattern->flags], pattern);
}

void acl_selector_describe_channels(struct buffer *out, const struct acl_selector *selector)
{
    if (selector->has_all_channels)
        buffer_append(out, BYTES(" &*"));
    ACL_EACH (pattern, &selector->channels)
        describe(out, "&", pattern);
}

/* The default, alldbs, is left out, because Redis would refuse it. */
void acl_selector_describe_databases(struct buffer *out, const struct acl_selector *selector)
{
    if (selector->limits_databases && !selector->databases.count)
        buffer_append(out, BYTES(" resetdbs"));
    const char *before = " db=";
    ACL_EACH (database, &selector->databases) {
        buffer_printf(out, "%s%.*s", before, database->length, database->text);
        before = ",";
    }
}

void acl_selector_describe_commands(struct buffer *out, const struct acl_selector *selector)
{
    buffer_append(out, selector->starts_from_all_commands ? BYTES(" +@all") : BYTES(" -@all"));
    ACL_EACH (rule, &selector->rules)
        describe(out, rule->flags & RULE_ALLOWS ? "+" : "-", rule);
}
