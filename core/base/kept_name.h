/* A fixed-size copy of a key's name, for reports that keep many names. */
#pragma once

#include "core/base/buffer.h"

enum { KEPT_NAME_BYTES = 240 };

struct kept_name {
    size_t length; /* of the name before truncation */
    char start[KEPT_NAME_BYTES];
};

static inline void kept_name_set(struct kept_name *kept, struct bytes name)
{
    kept->length = name.length;
    memcpy(kept->start, name.data, MIN(name.length, sizeof kept->start));
}

/* Appends the name, followed by an ellipsis and its full length if it was truncated. */
static inline void kept_name_append(struct buffer *out, const struct kept_name *kept)
{
    buffer_append(out, (struct bytes){kept->start, MIN(kept->length, sizeof kept->start)});
    if (kept->length > sizeof kept->start)
        buffer_printf(out, "... (%zu bytes)", kept->length);
}
