#include "core/base/buffer.h"

#include <stdio.h>

#include "core/base/memory.h"

/* There is always one byte beyond the length, for buffer_string's zero. */
bool buffer_grow(struct buffer *buffer, size_t extra)
{
    size_t capacity = MAX(buffer->length + extra + 1, 2 * buffer->capacity);
    char *data = memory_realloc(MEMORY_BUFFERS, buffer->data, MAX(capacity, 64));
    if (!data) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = memory_size(data);
    return true;
}

void buffer_vprintf(struct buffer *buffer, const char *format, va_list values)
{
    size_t needed = 64;
    while (buffer_reserve(buffer, needed)) {
        size_t room = buffer->capacity - buffer->length;
        va_list copy;
        va_copy(copy, values);
        needed = (size_t)vsnprintf(buffer->data + buffer->length, room, format, copy);
        va_end(copy);
        if (needed < room) {
            buffer->length += needed;
            return;
        }
    }
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    buffer_vprintf(buffer, format, values);
    va_end(values);
}

void buffer_append_escaped(struct buffer *buffer, struct bytes text)
{
    static const char special[] = "\\\"\n\r\t\a\b", letters[] = "\\\"nrtab";
    for (size_t i = 0; i < text.length; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        const char *found = memchr(special, byte, sizeof special - 1);
        if (found)
            buffer_printf(buffer, "\\%c", letters[found - special]);
        else if (byte < ' ' || byte > '~')
            buffer_printf(buffer, "\\x%02x", byte);
        else
            buffer_append(buffer, (struct bytes){text.data + i, 1});
    }
}

const char *buffer_string(struct buffer *buffer)
{
    if (!buffer->data)
        return "";
    buffer->data[buffer->length] = '\0';
    return buffer->data;
}

void buffer_free(struct buffer *buffer)
{
    memory_free(MEMORY_BUFFERS, buffer->data);
    *buffer = (struct buffer){0};
}
