/* A config file, and after a zero byte a second one that stands for changes at run time. Whatever
 * loads can be rewritten, and the rewritten file gives the changed settings. */
#include <stdlib.h>

#include "control/config/edit.h"
#include "control/config/loader.h"
#include "core/base/log.h"

static bool include_nothing(struct loader *loader, const char *pattern)
{
    (void)loader, (void)pattern;
    return true;
}

static void drop_line(enum log_level level, const char *line)
{
    (void)level, (void)line;
}

/* An error can be shown on a terminal. */
static bool load(struct bytes text)
{
    struct buffer error = {0};
    struct loader loader = {.error = &error, .include = include_nothing};
    bool is_loaded = loader_read_text(&loader, text, "file");
    assert(is_loaded == (error.length == 0));
    for (size_t i = 0; i < error.length; i++)
        assert(error.data[i] >= ' ' && error.data[i] <= '~');
    loader_free(&loader);
    buffer_free(&error);
    return is_loaded;
}

static bool has_value(const struct setting *setting, const struct buffer *value)
{
    struct buffer now = {0};
    setting_format(setting, &now);
    bool is_same = bytes_equal(buffer_bytes(&now), buffer_bytes(value));
    buffer_free(&now);
    return is_same;
}

static void rewrite_after(struct bytes file, struct bytes changes)
{
    static struct edit all[SETTINGS_MAX], edits[SETTINGS_MAX];
    size_t count = 0;
    for (size_t i = 0; setting_at(i); i++)
        setting_format(all[i].setting = setting_at(i), &all[i].value);
    (void)load(changes);
    for (size_t i = 0; setting_at(i); i++) {
        if (has_value(all[i].setting, &all[i].value))
            continue;
        all[i].value.length = 0;
        setting_format(all[i].setting, &all[i].value);
        edits[count++] = all[i];
    }
    struct buffer rewritten = {0};
    config_edit(file, edits, count, &rewritten);
    settings_reset();
    if (!load(buffer_bytes(&rewritten)))
        abort();
    for (size_t i = 0; setting_at(i); i++) {
        assert(has_value(all[i].setting, &all[i].value));
        buffer_free(&all[i].value);
    }
    buffer_free(&rewritten);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes file = {(const char *)data, strnlen((const char *)data, size)};
    size_t taken = MIN(file.length + 1, size);
    log_set_sink(drop_line);
    settings_reset();
    if (load(file))
        rewrite_after(file, (struct bytes){file.data + taken, size - taken});
    return 0;
}
