/* A growing run of bytes; all zero is an empty one. When memory runs out it sets `failed` and
 * drops what does not fit, so a caller builds the whole text and checks once. */
#pragma once

#include <stdarg.h>

#include "core/base/bytes.h"

struct buffer {
    char *data;
    size_t length, capacity;
    bool failed;
};

bool buffer_grow(struct buffer *buffer, size_t extra);

/* Makes room for `extra` more bytes at data + length. */
static inline bool buffer_reserve(struct buffer *buffer, size_t extra)
{
    return likely(buffer->capacity - buffer->length > extra) || buffer_grow(buffer, extra);
}

static inline void buffer_append(struct buffer *buffer, struct bytes more)
{
    if (buffer_reserve(buffer, more.length)) {
        memcpy(buffer->data + buffer->length, more.data, more.length);
        buffer->length += more.length;
    }
}

static inline struct bytes buffer_bytes(const struct buffer *buffer)
{
    return (struct bytes){buffer->data ? buffer->data : "", buffer->length};
}

PRINTF_LIKE(2, 3) void buffer_printf(struct buffer *buffer, const char *format, ...);
PRINTF_LIKE(2, 0) void buffer_vprintf(struct buffer *buffer, const char *format, va_list values);

/* Appends anyone's bytes as printable ASCII: backslash, the double quote and all else that is not
 * printable become C escapes. */
void buffer_append_escaped(struct buffer *buffer, struct bytes text);

/* The content with a zero after it, valid until the next change. */
const char *buffer_string(struct buffer *buffer);

/* Leaves it empty and usable. */
void buffer_free(struct buffer *buffer);
