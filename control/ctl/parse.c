#include "control/ctl/parse.h"

#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>

#include "core/base/nearest.h"
#include "core/base/number.h"

enum { OPTIONS_MAX = 2 * CTL_OPTIONS_MAX, FIRST_LONG_OPTION = 256 };

/* The options that getopt_long accepts, given the command that has been parsed so far. */
struct option_table {
    const struct ctl_parameter *parameters[OPTIONS_MAX];
    struct option longs[OPTIONS_MAX + 1];
    char shorts[2 * OPTIONS_MAX + sizeof "-:"];
    size_t count, common_count;
};

static void add_option(struct option_table *table, const struct ctl_parameter *option)
{
    int code = option->letter ? option->letter : FIRST_LONG_OPTION + (int)table->count;
    table->longs[table->count] =
        (struct option){option->name, option->value ? required_argument : no_argument, NULL, code};
    table->parameters[table->count++] = option;
    char *end = table->shorts + strlen(table->shorts);
    end[0] = option->letter;
    end[1] = option->letter && option->value ? ':' : '\0';
}

static struct option_table list_options(const struct ctl_command *command)
{
    struct option_table table = {.shorts = "-:"};
    FOR_EACH_PARAMETER (option, ctl_common_options)
        add_option(&table, option);
    table.common_count = table.count;
    if (command)
        FOR_EACH_PARAMETER (option, command->options)
            add_option(&table, option);
    return table;
}

static bool has_word(const json_t *words, struct bytes word)
{
    for (size_t i = 0; i < json_array_size(words); i++)
        if (bytes_equal(bytes_of(json_string_value(json_array_get(words, i))), word))
            return true;
    return false;
}

json_t *invocation_option_names(const struct command_line *invocation)
{
    struct option_table table = list_options(invocation->command);
    json_t *names = json_array();
    for (size_t i = 0; i < table.count; i++)
        json_array_append_new(names, json_sprintf("--%s", table.parameters[i]->name));
    return names;
}

json_t *invocation_next_words(struct command_line *invocation)
{
    json_t *words = json_array();
    const struct ctl_command *command;
    for (size_t i = 0; (command = ctl_command_at(i)); i++) {
        if (!ctl_command_is_under(command, buffer_string(&invocation->name)))
            continue;
        const char *rest = command->name + invocation->name.length;
        rest += *rest == ' ';
        struct bytes word = {rest, strcspn(rest, " ")};
        if (word.length && !has_word(words, word))
            json_array_append_new(words, json_stringn(word.data, word.length));
    }
    return words;
}

json_t *parameter_choices(const struct ctl_parameter *parameter)
{
    json_t *words = json_array();
    const char *rest = parameter->value && strchr(parameter->value, '|') ? parameter->value : "";
    while (*rest) {
        size_t length = strcspn(rest, "|");
        json_array_append_new(words, json_stringn(rest, length));
        rest += length + (rest[length] == '|');
    }
    return words;
}

/* Appends the closest of `names` to the error as a suggestion, releases them, and returns false. */
static bool suggest(struct command_line *invocation, struct bytes typed, json_t *names)
{
    struct nearest nearest = nearest_start(typed);
    for (size_t i = 0; i < json_array_size(names); i++)
        nearest_consider(&nearest, json_string_value(json_array_get(names, i)));
    if (nearest.name)
        buffer_printf(&invocation->error, "; did you mean '%s'?", nearest.name);
    json_decref(names);
    return false;
}

/* Converts a parameter's text to JSON. If the text is invalid, it sets the error and returns
 * NULL. */
static json_t *read_value(struct command_line *invocation, const struct ctl_parameter *parameter,
                          bool is_option, const char *text)
{
    if (!parameter->value)
        return json_true();
    const char *dashes = is_option ? "--" : "the ";
    int64_t number;
    if (parameter->max) {
        if (parse_integer(bytes_of(text), &number) && number >= parameter->min &&
            number <= parameter->max)
            return json_integer(number);
        buffer_printf(&invocation->error, "%s%s takes a whole number from %" PRId64 " to %" PRId64,
                      dashes, parameter->name, parameter->min, parameter->max);
        return NULL;
    }
    json_t *choices = parameter_choices(parameter);
    if (json_array_size(choices) && !has_word(choices, bytes_of(text))) {
        buffer_printf(&invocation->error, "%s%s is one of %s, not '%s'", dashes, parameter->name,
                      parameter->value, text);
        suggest(invocation, bytes_of(text), choices);
        return NULL;
    }
    json_decref(choices);
    return json_string_nocheck(text);
}

const struct ctl_parameter *invocation_next_argument(const struct command_line *invocation)
{
    size_t index = 0;
    if (invocation->command)
        FOR_EACH_PARAMETER (argument, invocation->command->arguments)
            if (index++ == invocation->argument_count || (argument->flags & CTL_REPEATED))
                return argument;
    return NULL;
}

static bool take_argument(struct command_line *invocation, const struct ctl_parameter *argument,
                          const char *word)
{
    invocation->argument_count++;
    json_t *value = read_value(invocation, argument, false, word);
    if (!(argument->flags & CTL_REPEATED))
        return json_object_set_new(invocation->request, argument->name, value) == 0;
    if (!json_object_get(invocation->request, argument->name))
        json_object_set_new(invocation->request, argument->name, json_array());
    return json_array_append_new(json_object_get(invocation->request, argument->name), value) == 0;
}

static bool take_word(struct command_line *invocation, const char *word)
{
    struct buffer *name = &invocation->name;
    const char *space = name->length ? " " : "";
    if (!name->length && strcmp(word, "help") == 0)
        return json_object_set_new(invocation->common, "help", json_true()) == 0;
    /* Once the command has an option or argument of its own, its name is complete. */
    json_t *next = json_object_size(invocation->request) ? NULL : invocation_next_words(invocation);
    const struct ctl_parameter *argument = invocation_next_argument(invocation);
    bool is_in_name = has_word(next, bytes_of(word));
    if (!is_in_name && !argument && json_array_size(next)) {
        buffer_printf(&invocation->error, "there is no command '%s%s%s'", buffer_string(name),
                      space, word);
        return suggest(invocation, bytes_of(word), next);
    }
    json_decref(next);
    if (is_in_name) {
        buffer_printf(name, "%s%s", space, word);
        invocation->command = ctl_command_named(buffer_string(name));
        return true;
    }
    if (!argument)
        buffer_printf(&invocation->error, "'%s' is one argument too many", word);
    return argument && take_argument(invocation, argument, word);
}

/* Stores one option. `code` is getopt_long's result, and `typed` is the word that it parsed. */
static bool take_option(struct command_line *invocation, const struct option_table *table, int code,
                        const char *typed)
{
    size_t index = 0;
    while (index < table->count &&
           table->longs[index].val != (code == ':' || code == '?' ? optopt : code))
        index++;
    if (index == table->count) {
        struct bytes name = {typed, strcspn(typed, "=")};
        buffer_printf(&invocation->error, "there is no option '%.*s' here", (int)name.length,
                      typed);
        return suggest(invocation, name, invocation_option_names(invocation));
    }
    const struct ctl_parameter *option = table->parameters[index];
    if (code == ':' || code == '?') {
        invocation->unfinished = option->value ? option : NULL;
        buffer_printf(&invocation->error, "--%s takes %s", option->name,
                      option->value ? option->value : "no value");
        return false;
    }
    return json_object_set_new(index < table->common_count ? invocation->common
                                                           : invocation->request,
                               option->name, read_value(invocation, option, true, optarg)) == 0;
}

bool invocation_read(struct command_line *invocation, int count, char **words)
{
    *invocation = (struct command_line){.common = json_object(), .request = json_object()};
    for (bool has_options = true; optind < count;) {
        const char *typed = words[optind];
        if (!has_options || typed[0] != '-' || !typed[1] || isdigit((unsigned char)typed[1])) {
            if (!take_word(invocation, words[optind++]))
                return false;
        } else if (strcmp(typed, "--") == 0) {
            has_options = false;
            optind++;
        } else {
            struct option_table table = list_options(invocation->command);
            int code = getopt_long(count, words, table.shorts, table.longs, NULL);
            if (!take_option(invocation, &table, code, typed))
                return false;
        }
    }
    return true;
}

static bool fill_in(struct command_line *invocation, const struct ctl_parameter *parameter,
                    bool is_option)
{
    if (json_object_get(invocation->request, parameter->name))
        return true;
    if (parameter->initial)
        return json_object_set_new(
                   invocation->request, parameter->name,
                   read_value(invocation, parameter, is_option, parameter->initial)) == 0;
    if (is_option ? !(parameter->flags & CTL_REQUIRED) : parameter->flags & CTL_OPTIONAL)
        return true;
    if (is_option)
        buffer_printf(&invocation->error, "--%s takes %s, and is missing", parameter->name,
                      parameter->value);
    else
        buffer_printf(&invocation->error, "%s is missing", parameter->value);
    return false;
}

bool invocation_finish(struct command_line *invocation)
{
    const struct ctl_command *command = invocation->command;
    FOR_EACH_PARAMETER (argument, command->arguments)
        if (!fill_in(invocation, argument, false))
            return false;
    FOR_EACH_PARAMETER (option, command->options)
        if (!fill_in(invocation, option, true))
            return false;
    return json_object_set_new(invocation->request, "request", json_string(command->name)) == 0;
}

void invocation_free(struct command_line *invocation)
{
    json_decref(invocation->common);
    json_decref(invocation->request);
    buffer_free(&invocation->name);
    buffer_free(&invocation->error);
}
