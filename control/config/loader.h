/* Gives the settings the values of a config file's lines, or of the command line. A later value
 * replaces an earlier one, unless the setting is one that repeats. No error shows a value, as any
 * might be a password. */
#pragma once

#include "core/runtime/settings/setting.h"

/* All zero but `error` and `include` to begin with. */
struct loader {
    struct buffer *error;
    bool (*include)(struct loader *loader, const char *pattern);
    struct buffer ignored; /* the names of foreign settings, each with a space after it */
    struct {
        struct buffer value;
        unsigned lines;
    } sums[SETTINGS_MAX]; /* what the settings that repeat have been given so far */
    struct buffer objections[SETTINGS_MAX]; /* errors that a later value would undo */
};

/* An error starts with `path` and the line's number. */
MUST_CHECK bool loader_read_text(struct loader *loader, struct bytes text, const char *path);
MUST_CHECK bool loader_read_option(struct loader *loader, const char *name, size_t word_count,
                                   char *const *words);
/* After the last of either. */
MUST_CHECK bool loader_finish(struct loader *loader);
void loader_free(struct loader *loader);

/* As setting_find, but it also knows the names that are only for files. */
const struct setting *loader_find_setting(struct bytes name);
