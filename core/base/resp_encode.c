#include "core/base/resp_encode.h"

void encode_command(struct buffer *out, size_t argc, const struct bytes *argv)
{
    size_t size = ENCODED_HEADER_MAX;
    for (size_t i = 0; i < argc; i++)
        size += ENCODED_HEADER_MAX + argv[i].length + 2;
    if (!buffer_reserve(out, size))
        return;
    char *end = encode_header(out->data + out->length, '*', (int64_t)argc);
    for (size_t i = 0; i < argc; i++)
        end = encode_bulk(end, argv[i]);
    out->length = (size_t)(end - out->data);
}
