/* Puts new values into the text of a config file. Every other line stays as it is. */
#pragma once

#include "core/runtime/settings/setting.h"

struct edit {
    const struct setting *setting;
    struct buffer value;
    const char *last_line; /* config_edit's own */
};

/* Sets out->failed if memory runs out. */
void config_edit(struct bytes text, struct edit *edits, size_t count, struct buffer *out);
