/* Puts new values into the text of a config file, and leaves all other lines unchanged. */
#pragma once

#include "core/runtime/settings/setting.h"

struct edit {
    const struct setting *setting;
    struct buffer value;
    const char *last_line; /* private to config_edit */
};

/* Appends the edited text to `out`. Sets out->failed if out of memory. */
void config_edit(struct bytes text, struct edit *edits, size_t count, struct buffer *out);
