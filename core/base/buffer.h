/* A growable byte buffer. A zeroed struct is an empty buffer.
 *
 * When memory runs out, the buffer sets `failed` and drops what does not fit, so a caller can build
 * the whole text and check once. */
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

/* Appends untrusted bytes as printable ASCII. Backslashes, double quotes and unprintable bytes
 * become C escapes. */
void buffer_append_escaped(struct buffer *buffer, struct bytes text);

/* Returns the content as a zero-terminated string, which is valid until the next change. */
const char *buffer_string(struct buffer *buffer);

/* Frees the memory, and leaves the buffer empty and usable. */
void buffer_free(struct buffer *buffer);
