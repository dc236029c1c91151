#include "core/durability/aof/manifest.h"

#include <inttypes.h>

#include "core/base/number.h"
#include "core/base/words.h"

enum { LINE_BYTES_MAX = 1024 };

void manifest_add(struct manifest *manifest, const struct part *part)
{
    buffer_append(&manifest->parts, (struct bytes){(const char *)part, sizeof *part});
    size_t count;
    struct part *parts = manifest_parts(manifest, &count);
    if (part->type == PART_BASE && !manifest->parts.failed) {
        memmove(parts + 1, parts, (count - 1) * sizeof *parts);
        parts[0] = *part;
    }
}

const struct part *manifest_last(const struct manifest *manifest, enum part_type type)
{
    size_t count;
    const struct part *parts = manifest_parts(manifest, &count);
    while (count && parts[count - 1].type != type)
        count--;
    return count ? &parts[count - 1] : NULL;
}

/* Returns NULL or an error message. Unknown names, which a later Redis may add, are ignored. */
static const char *take_pair(struct part *part, struct bytes name, struct bytes value)
{
    if (bytes_is(name, "file")) {
        if (value.length > NAME_MAX || memchr(value.data, '/', value.length) ||
            memchr(value.data, '\0', value.length))
            return "a file must be given by its name alone";
        *(char *)mempcpy(part->name, value.data, value.length) = '\0';
    } else if (bytes_is(name, "seq")) {
        if (!parse_integer(value, &part->sequence) || part->sequence > INT64_MAX / 2)
            return "seq is not a number";
    } else if (bytes_is(name, "type")) {
        part->type = value.length == 1 ? (enum part_type)value.data[0] : 0;
    }
    return NULL;
}

static const char *check_part(const struct manifest *manifest, const struct part *part)
{
    if (!part->name[0] || part->sequence < 1 ||
        (part->type != PART_BASE && part->type != PART_INCREMENT && part->type != PART_HISTORY))
        return "it lacks a file, a seq, or a type of b, i or h";
    const struct part *last = manifest_last(manifest, part->type);
    if (last && part->type == PART_BASE)
        return "there is a second base";
    if (last && part->type == PART_INCREMENT && last->sequence >= part->sequence)
        return "the increments are out of order";
    return NULL;
}

static const char *parse_line(struct manifest *manifest, struct bytes line)
{
    char name[LINE_BYTES_MAX], value[LINE_BYTES_MAX];
    size_t name_length, value_length, pairs = 0;
    struct part part = {0};
    if (line.length > LINE_BYTES_MAX)
        return "it is too long";
    enum word_result result;
    for (; (result = words_next(&line, name, &name_length)) == WORD_FOUND; pairs++) {
        if (words_next(&line, value, &value_length) != WORD_FOUND)
            return "a value is missing";
        const char *fault = take_pair(&part, (struct bytes){name, name_length},
                                      (struct bytes){value, value_length});
        if (fault)
            return fault;
    }
    if (result == WORD_BAD_QUOTES)
        return "its quotes are unbalanced";
    const char *fault = pairs ? check_part(manifest, &part) : NULL;
    if (pairs && !fault)
        manifest_add(manifest, &part);
    return manifest->parts.failed ? "out of memory" : fault;
}

bool manifest_parse(struct manifest *manifest, struct bytes text, struct buffer *error)
{
    for (size_t number = 1; text.length; number++) {
        const char *line_end = memchr(text.data, '\n', text.length);
        struct bytes line = {text.data,
                             line_end ? (size_t)(line_end + 1 - text.data) : text.length};
        const char *fault = line.data[0] == '#' ? NULL : parse_line(manifest, line);
        if (fault) {
            buffer_printf(error, "at line %zu: %s", number, fault);
            return false;
        }
        text = (struct bytes){text.data + line.length, text.length - line.length};
    }
    if (manifest_last(manifest, PART_BASE) || manifest_last(manifest, PART_INCREMENT))
        return true;
    buffer_printf(error, "at line 1: it names no file");
    return false;
}

static bool needs_quotes(const char *name)
{
    for (; *name; name++)
        if (*name <= ' ' || *name > '~' || strchr("\"'\\", *name))
            return true;
    return false;
}

void manifest_format(const struct manifest *manifest, struct buffer *out)
{
    size_t count;
    const struct part *parts = manifest_parts(manifest, &count);
    for (size_t i = 0; i < count; i++) {
        const char *quote = needs_quotes(parts[i].name) ? "\"" : "";
        buffer_printf(out, "file %s", quote);
        buffer_append_escaped(out, bytes_of(parts[i].name));
        buffer_printf(out, "%s seq %" PRId64 " type %c\n", quote, parts[i].sequence, parts[i].type);
    }
    out->failed |= manifest->parts.failed;
}

void manifest_free(struct manifest *manifest)
{
    buffer_free(&manifest->parts);
}
