#include "core/runtime/settings/setting.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#include "core/base/machine.h"
#include "core/base/memory.h"
#include "core/base/number.h"

static const struct setting *settings[SETTINGS_MAX];
static size_t setting_count;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

void settings_lock(void)
{
    pthread_mutex_lock(&lock);
}

void settings_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void settings_register(const struct setting *table, size_t count)
{
    for (const struct setting *setting = table; setting < table + count; setting++) {
        assert(setting_count < SETTINGS_MAX && "the settings table is full: raise SETTINGS_MAX");
        assert(!setting_find(bytes_of(setting->name)));
        size_t at = setting_count++;
        for (; at > 0 && strcmp(settings[at - 1]->name, setting->name) > 0; at--)
            settings[at] = settings[at - 1];
        settings[at] = setting;
    }
}

/* Orders a name of any case against a setting's, which is in lower case. */
static int compare_name(const void *key, const void *element)
{
    const struct bytes *name = key;
    const char *other = (*(const struct setting *const *)element)->name;
    size_t length = strlen(other);
    int order = strncasecmp(name->data, other, MIN(name->length, length));
    return order ? order : (name->length > length) - (name->length < length);
}

const struct setting *setting_find(struct bytes name)
{
    const struct setting *const *found =
        name.length
            ? bsearch(&name, settings, setting_count, sizeof(struct setting *), compare_name)
            : NULL;
    if (found)
        return *found;
    for (size_t i = 0; i < setting_count; i++)
        if (settings[i]->alias && bytes_is(name, settings[i]->alias))
            return settings[i];
    return NULL;
}

const struct setting *setting_at(size_t index)
{
    return index < setting_count ? settings[index] : NULL;
}

size_t setting_index(const struct setting *setting)
{
    size_t index = 0;
    while (index < setting_count && settings[index] != setting)
        index++;
    return index;
}

static bool accept_unless(const char *fault, struct buffer *error)
{
    if (fault)
        buffer_printf(error, "%s", fault);
    return !fault;
}

static bool store_boolean(const struct setting *setting, struct bytes value, struct buffer *error)
{
    if (!bytes_is(value, "yes") && !bytes_is(value, "no"))
        return accept_unless("argument must be 'yes' or 'no'", error);
    STORE_RELAXED(*setting->number, bytes_is(value, "yes"));
    return true;
}

static bool parse_size(const struct setting *setting, struct bytes value, int64_t *bytes)
{
    if (!(setting->flags & SETTING_MAY_BE_SHARE) || !value.length ||
        value.data[value.length - 1] != '%')
        return parse_byte_size(value, bytes);
    if (!parse_integer((struct bytes){value.data, value.length - 1}, bytes) || *bytes < 1 ||
        *bytes > 100)
        return false;
    *bytes *= machine_memory_allowed_bytes() / 100;
    return true;
}

static bool store_number(const struct setting *setting, struct bytes value, struct buffer *error)
{
    int64_t number;
    if (setting->type == SETTING_BYTES && !parse_size(setting, value, &number))
        return accept_unless("argument must be a memory value", error);
    if (setting->type != SETTING_BYTES && !parse_integer(value, &number))
        return accept_unless("argument couldn't be parsed into an integer", error);
    if (number < setting->min || number > setting->max) {
        buffer_printf(error, "argument must be between %" PRId64 " and %" PRId64 " inclusive",
                      setting->min, setting->max);
        return false;
    }
    if (setting->check_number && !setting->check_number(number, error))
        return false;
    STORE_RELAXED(*setting->number, number);
    return true;
}

static bool store_choice(const struct setting *setting, struct bytes value, struct buffer *error)
{
    for (int64_t i = 0; setting->choices[i]; i++) {
        if (bytes_is(value, setting->choices[i])) {
            STORE_RELAXED(*setting->number, i);
            return true;
        }
    }
    buffer_printf(error, "argument(s) must be one of the following: ");
    for (size_t i = 0; setting->choices[i]; i++)
        buffer_printf(error, "%s%s", i ? ", " : "", setting->choices[i]);
    return false;
}

static bool store_text(const struct setting *setting, struct bytes value, struct buffer *error)
{
    if (memchr(value.data, '\0', value.length))
        return accept_unless("argument must not contain a zero byte", error);
    if (setting->check && !accept_unless(setting->check(setting, value), error))
        return false;
    char *text = memory_zalloc(MEMORY_BUFFERS, value.length + 1);
    if (!text)
        return accept_unless("out of memory", error);
    if (setting->parse && !accept_unless(setting->parse(value), error)) {
        memory_free(MEMORY_BUFFERS, text);
        return false;
    }
    memory_free(MEMORY_BUFFERS, *setting->text);
    *setting->text = memcpy(text, value.data, value.length);
    return true;
}

static bool store(const struct setting *setting, struct bytes value, struct buffer *error)
{
    switch (setting->type) {
    case SETTING_BOOLEAN:
        return store_boolean(setting, value, error);
    case SETTING_INTEGER:
    case SETTING_BYTES:
        return store_number(setting, value, error);
    case SETTING_CHOICE:
        return store_choice(setting, value, error);
    case SETTING_TEXT:
        return store_text(setting, value, error);
    case SETTING_CUSTOM:
        break;
    }
    return accept_unless(setting->parse(value), error);
}

bool setting_set(const struct setting *setting, struct bytes value, struct buffer *error)
{
    settings_lock();
    bool stored = store(setting, value, error);
    if (stored && setting->changed)
        setting->changed();
    settings_unlock();
    return stored;
}

void setting_format(const struct setting *setting, struct buffer *out)
{
    settings_lock();
    switch (setting->type) {
    case SETTING_BOOLEAN:
        buffer_printf(out, "%s", *setting->number ? "yes" : "no");
        break;
    case SETTING_INTEGER:
    case SETTING_BYTES:
        buffer_printf(out, "%" PRId64, *setting->number);
        break;
    case SETTING_CHOICE:
        buffer_printf(out, "%s", setting->choices[*setting->number]);
        break;
    case SETTING_TEXT:
        buffer_printf(out, "%s", *setting->text);
        break;
    case SETTING_CUSTOM:
        setting->format(out);
        break;
    }
    settings_unlock();
}

/* Goes through the words twice. The second pass applies the settings that cannot be undone. */
// NOLINTNEXTLINE(misc-no-recursion): no deeper than there are settings
static bool change_from(size_t step, size_t word_count, const struct bytes *words,
                        struct buffer *error, size_t *failed_at)
{
    const struct setting *setting = NULL;
    for (; step < 2 * word_count; step += 2) {
        setting = setting_find(words[step % word_count]);
        if ((step >= word_count) == ((setting->flags & SETTING_IRREVERSIBLE) != 0))
            break;
    }
    if (step >= 2 * word_count)
        return true;
    struct buffer before = {0};
    setting_format(setting, &before);
    *failed_at = step % word_count;
    bool is_set = accept_unless(before.failed ? "out of memory" : NULL, error) &&
                  setting_set(setting, words[*failed_at + 1], error);
    bool are_set = is_set && change_from(step + 2, word_count, words, error, failed_at);
    if (is_set && !are_set)
        (void)!setting_set(setting, buffer_bytes(&before), error);
    buffer_free(&before);
    return are_set;
}

bool settings_change(size_t word_count, const struct bytes *words, struct buffer *error,
                     size_t *failed_at)
{
    settings_lock();
    bool changed = change_from(0, word_count, words, error, failed_at);
    settings_unlock();
    return changed;
}

/* Every value is stored before any `changed` callback runs, because one may read several. */
void settings_reset(void)
{
    struct buffer error = {0};
    settings_lock();
    for (size_t i = 0; i < setting_count; i++)
        if (!store(settings[i], bytes_of(settings[i]->initial), &error))
            abort();
    for (size_t i = 0; i < setting_count; i++)
        if (settings[i]->changed)
            settings[i]->changed();
    settings_unlock();
}
