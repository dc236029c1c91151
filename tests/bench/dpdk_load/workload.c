#include "tests/bench/dpdk_load/workload.h"

#include "core/base/number.h"

enum { KEY_BYTES = 16 };

/* Returns where the bulk's bytes start. */
static size_t append_blank_bulk(struct buffer *text, size_t length)
{
    buffer_printf(text, "$%zu\r\n", length);
    size_t start = text->length;
    buffer_printf(text, "%*s\r\n", (int)length, "");
    return start;
}

bool workload_prepare(struct workload_texts *texts, const struct workload *workload)
{
    *texts = (struct workload_texts){.value_bytes = (size_t)workload->value_bytes};
    buffer_printf(&texts->get, "*2\r\n$3\r\nGET\r\n");
    texts->get_key_at = append_blank_bulk(&texts->get, KEY_BYTES);
    buffer_printf(&texts->set, "*%d\r\n$3\r\nSET\r\n", workload->ttl_s ? 5 : 3);
    texts->set_key_at = append_blank_bulk(&texts->set, KEY_BYTES);
    texts->set_value_at = append_blank_bulk(&texts->set, texts->value_bytes);
    if (workload->ttl_s) {
        char digits[INTEGER_TEXT_MAX];
        struct bytes ttl = format_integer(digits, workload->ttl_s);
        buffer_printf(&texts->set, "$2\r\nEX\r\n$%zu\r\n%.*s\r\n", ttl.length,
                      BYTES_SHOWN(ttl, ttl.length));
    }
    texts->value_at = append_blank_bulk(&texts->value, texts->value_bytes);
    return !texts->get.failed && !texts->set.failed && !texts->value.failed;
}

void workload_free(struct workload_texts *texts)
{
    buffer_free(&texts->get);
    buffer_free(&texts->set);
    buffer_free(&texts->value);
}

/* Encodes a number as eight letters, one for each four bits. */
static uint64_t spell(uint32_t number)
{
    uint64_t spread = number;
    spread = (spread | spread << 16) & 0x0000ffff0000ffff;
    spread = (spread | spread << 8) & 0x00ff00ff00ff00ff;
    spread = (spread | spread << 4) & 0x0f0f0f0f0f0f0f0f;
    return __builtin_bswap64(spread) + 0x0101010101010101 * 'a';
}

/* Appends `text`, and returns its copy, or NULL if memory has run out. */
static char *append_copy(struct buffer *out, const struct buffer *text)
{
    buffer_append(out, buffer_bytes(text));
    return out->failed ? NULL : out->data + out->length - text->length;
}

static void write_value(char *out, size_t length, const char key[static KEY_BYTES])
{
    for (; length >= KEY_BYTES; out += KEY_BYTES, length -= KEY_BYTES)
        memcpy(out, key, KEY_BYTES);
    if (length)
        memcpy(out, key, length);
}

void workload_add(const struct workload_texts *texts, uint64_t key, bool set,
                  struct buffer *requests, struct buffer *replies)
{
    char name[KEY_BYTES] = "key:load";
    uint64_t letters = spell((uint32_t)key);
    memcpy(name + KEY_BYTES - sizeof letters, &letters, sizeof letters);
    char *request = append_copy(requests, set ? &texts->set : &texts->get);
    if (!request)
        return;
    memcpy(request + (set ? texts->set_key_at : texts->get_key_at), name, KEY_BYTES);
    if (set) {
        write_value(request + texts->set_value_at, texts->value_bytes, name);
        buffer_append(replies, BYTES("+OK\r\n"));
        return;
    }
    char *reply = append_copy(replies, &texts->value);
    if (reply)
        write_value(reply + texts->value_at, texts->value_bytes, name);
}
