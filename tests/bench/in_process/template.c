#include "tests/bench/in_process/template.h"

#include "core/base/resp_encode.h"

enum { KEY_LENGTH = 16, VALUE_LENGTH = 32, LARGE_VALUE_LENGTH = 16 * 1024 };
#define KEY_PREFIX "key:...." /* the key's number follows, in binary */

bool template_read(struct template *template, const char *text)
{
    template->count = 0;
    for (; *text && template->count < TEMPLATE_WORDS_MAX; text += *text == ' ') {
        size_t length = strcspn(text, " ");
        template->words[template->count++] = (struct bytes){text, length};
        text += length;
    }
    return template->count && !*text;
}

static struct bytes name_key(char name[static KEY_LENGTH], uint64_t number)
{
    memcpy(mempcpy(name, KEY_PREFIX, KEY_LENGTH - sizeof number), &number, sizeof number);
    return (struct bytes){name, KEY_LENGTH};
}

void template_put(struct buffer *out, const struct template *template, uint64_t key, uint64_t other)
{
    static char value[LARGE_VALUE_LENGTH];
    char names[2][KEY_LENGTH], digits[INTEGER_TEXT_MAX];
    struct bytes argv[TEMPLATE_WORDS_MAX];
    for (size_t i = 0; i < template->count; i++) {
        struct bytes word = template->words[i];
        argv[i] = bytes_equal(word, BYTES("{key}"))      ? name_key(names[0], key)
                  : bytes_equal(word, BYTES("{other}"))  ? name_key(names[1], other)
                  : bytes_equal(word, BYTES("{number}")) ? format_integer(digits, (int64_t)key)
                  : bytes_equal(word, BYTES("{value}"))  ? (struct bytes){value, VALUE_LENGTH}
                  : bytes_equal(word, BYTES("{large}"))  ? (struct bytes){value, LARGE_VALUE_LENGTH}
                                                         : word;
    }
    encode_command(out, template->count, argv);
}

void template_find_keys(struct bytes requests, struct buffer *offsets)
{
    const char *at = requests.data, *end = at + requests.length;
    while ((at = memmem(at, (size_t)(end - at), KEY_PREFIX, strlen(KEY_PREFIX)))) {
        at += strlen(KEY_PREFIX);
        size_t offset = (size_t)(at - requests.data);
        buffer_append(offsets, (struct bytes){(const char *)&offset, sizeof offset});
    }
}

void template_change_keys(char *requests, const struct buffer *offsets, struct random *random,
                          uint64_t key_count)
{
    const size_t *each = (const void *)offsets->data;
    for (size_t i = 0; i < offsets->length / sizeof *each; i++) {
        uint64_t number = random_below(random, key_count);
        memcpy(requests + each[i], &number, sizeof number);
    }
}
