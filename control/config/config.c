#include "control/config/config.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/words.h"
#include "core/settings/setting.h"

enum { INCLUDE_DEPTH_MAX = 16, NAME_SHOWN_MAX = 64 };

struct directive {
    struct bytes name;
    struct buffer value; /* its words, joined by spaces */
    unsigned word_count;
};

struct loader {
    /* What the settings that repeat have been given so far. */
    struct {
        const struct setting *setting;
        struct buffer value;
    } repeated[SETTINGS_MAX];
    unsigned include_depth;
    struct buffer *error;
};

static char file_path[PATH_MAX];

const char *config_file_path(void)
{
    return file_path;
}

static bool is_argument[SETTINGS_MAX];

bool config_has_argument(size_t index)
{
    return is_argument[index];
}

static bool load_file(struct loader *loader, const char *path);

static bool refuse(struct loader *loader, const struct directive *directive, const char *cause)
{
    buffer_append_escaped(
        loader->error,
        (struct bytes){directive->name.data, MIN(directive->name.length, NAME_SHOWN_MAX)});
    buffer_printf(loader->error, ": %s", cause);
    return false;
}

static void add_word(struct directive *directive, struct bytes word)
{
    if (directive->word_count++)
        buffer_append(&directive->value, BYTES(" "));
    buffer_append(&directive->value, word);
}

/* An empty value starts the list afresh, as `save ""` does. */
static struct buffer *add_up(struct loader *loader, const struct setting *setting,
                             struct bytes value)
{
    size_t index = 0;
    while (loader->repeated[index].setting && loader->repeated[index].setting != setting)
        index++;
    loader->repeated[index].setting = setting;
    struct buffer *sum = &loader->repeated[index].value;
    if (!value.length)
        sum->length = 0;
    if (sum->length)
        buffer_append(sum, bytes_of(setting->separator ? setting->separator : " "));
    buffer_append(sum, value);
    return sum;
}

static bool apply(struct loader *loader, struct directive *directive)
{
    const struct setting *setting = setting_find(directive->name);
    bool include = bytes_is(directive->name, "include");
    if (!setting && !include)
        return refuse(loader, directive, "there is no such setting");
    if (!directive->word_count)
        return refuse(loader, directive, "a value is missing");
    if (directive->word_count > 1 && (include || !(setting->flags & SETTING_WORDS)))
        return refuse(loader, directive, "it takes one value; quote one that holds spaces");
    if (include)
        return load_file(loader, buffer_string(&directive->value));
    const struct buffer *value = &directive->value;
    if (!value->failed && (setting->flags & SETTING_REPEATS))
        value = add_up(loader, setting, buffer_bytes(value));
    if (value->failed)
        return refuse(loader, directive, "out of memory");
    struct buffer cause = {0};
    bool applied = setting_set(setting, buffer_bytes(value), &cause) ||
                   refuse(loader, directive, buffer_string(&cause));
    buffer_free(&cause);
    return applied;
}

/* `words` has room for the line. */
static bool load_line(struct loader *loader, struct bytes line, char *words)
{
    struct directive directive = {.name.data = words};
    enum word_result result = words_next(&line, words, &directive.name.length);
    if (result == WORD_END)
        return true;
    char *word = words + directive.name.length;
    size_t length;
    while (result == WORD_FOUND && (result = words_next(&line, word, &length)) == WORD_FOUND)
        add_word(&directive, (struct bytes){word, length});
    if (result == WORD_BAD_QUOTES)
        buffer_printf(loader->error, "the quotes are unbalanced");
    bool loaded = result == WORD_END && apply(loader, &directive);
    buffer_free(&directive.value);
    return loaded;
}

static bool load_lines(struct loader *loader, FILE *file, const char *path)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    char *line = NULL;
    size_t capacity = 0, prefix_length = loader->error->length;
    struct buffer words = {0};
    bool loaded = true;
    ssize_t length;
    for (unsigned number = 1; loaded && (length = getline(&line, &capacity, file)) >= 0; number++) {
        size_t start =
            strncmp(line, byte_order_mark, strlen(byte_order_mark)) ? 0 : strlen(byte_order_mark);
        start += strspn(line + start, " \t");
        if (line[start] == '#')
            continue;
        buffer_printf(loader->error, "%s:%u: ", path, number);
        if (memchr(line, '\0', (size_t)length)) {
            buffer_printf(loader->error, "this is not plain text; save the file as UTF-8");
            loaded = false;
        } else {
            loaded =
                buffer_reserve(&words, (size_t)length) &&
                load_line(loader, (struct bytes){line + start, (size_t)length - start}, words.data);
        }
        if (loaded)
            loader->error->length = prefix_length;
    }
    free(line);
    buffer_free(&words);
    return loaded;
}

static bool load_file(struct loader *loader, const char *path)
{
    if (loader->include_depth == INCLUDE_DEPTH_MAX) {
        buffer_printf(loader->error, "files include each other in a circle");
        return false;
    }
    FILE *file = fopen(path, "re");
    loader->include_depth++;
    bool loaded = file && load_lines(loader, file, path);
    loader->include_depth--;
    if (!file || (loaded && ferror(file))) {
        buffer_printf(loader->error, "Cannot read %s: %s", path, strerror(errno));
        loaded = false;
    }
    if (file)
        (void)fclose(file);
    return loaded;
}

static bool is_option(const char *argument)
{
    return strncmp(argument, "--", 2) == 0;
}

/* A first value may itself start with dashes, as a password can, unless it names a setting. */
static bool is_value(const char *argument, const struct directive *directive)
{
    return !is_option(argument) ||
           (!directive->word_count && !setting_find(bytes_of(argument + 2)));
}

static bool load_arguments(struct loader *loader, int count, char **arguments)
{
    bool loaded = true;
    for (int at = 0; loaded && at < count;) {
        if (!is_option(arguments[at])) {
            buffer_printf(loader->error, "Expected --name after the file, not %s", arguments[at]);
            return false;
        }
        struct directive directive = {.name = bytes_of(arguments[at++] + 2)};
        while (at < count && is_value(arguments[at], &directive))
            add_word(&directive, bytes_of(arguments[at++]));
        const struct setting *setting = setting_find(directive.name);
        for (size_t i = 0; setting_at(i); i++)
            is_argument[i] |= setting_at(i) == setting;
        buffer_printf(loader->error, "--");
        loaded = apply(loader, &directive);
        if (loaded)
            loader->error->length = 0;
        buffer_free(&directive.value);
    }
    return loaded;
}

bool config_load(int count, char **arguments, struct buffer *error)
{
    struct loader loader = {.error = error};
    bool has_file = count > 0 && !is_option(arguments[0]);
    if (has_file && !realpath(arguments[0], file_path))
        file_path[0] = '\0'; /* it may be a pipe; if it is missing, load_file says so */
    bool loaded = (!has_file || load_file(&loader, arguments[0])) &&
                  load_arguments(&loader, count - has_file, arguments + has_file);
    for (size_t i = 0; loader.repeated[i].setting; i++)
        buffer_free(&loader.repeated[i].value);
    return loaded;
}
