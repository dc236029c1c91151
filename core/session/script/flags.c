#include "core/session/script/flags.h"

#include "core/engine/command/command.h"

enum { SHOWN_MAX = 128 };

const char *const script_flag_names[] = {
    "no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys", NULL};

uint32_t script_flag_named(struct bytes name)
{
    for (unsigned i = 0; script_flag_names[i]; i++)
        if (bytes_is(name, script_flag_names[i]))
            return 1U << i;
    return 0;
}

uint32_t script_flags_apply(uint32_t script_flags, uint32_t command_flags)
{
    if (script_flags & SCRIPT_HAS_NO_SHEBANG)
        return command_flags;
    uint32_t flags = command_flags & ~(uint32_t)(CMD_STALE | CMD_MAY_REPLICATE);
    if (!(script_flags & SCRIPT_NO_WRITES))
        flags |= script_flags & SCRIPT_ALLOW_OOM ? CMD_WRITE : CMD_WRITE | CMD_DENY_OOM;
    return script_flags & SCRIPT_ALLOW_STALE ? flags | CMD_STALE : flags;
}

bool shebang_is_present(struct bytes source)
{
    return source.length >= 2 && source.data[0] == '#' && source.data[1] == '!';
}

bool shebang_line(struct bytes source, struct bytes *line)
{
    const char *end = memchr(source.data, '\n', source.length);
    *line = (struct bytes){source.data + 2, end ? (size_t)(end - source.data) - 2 : 0};
    return end;
}

static bool is_blank(char letter)
{
    return letter == ' ' || letter == '\t' || letter == '\r';
}

struct bytes shebang_next_word(struct bytes *line)
{
    struct bytes word = {line->data, 0};
    while (word.length < line->length && !is_blank(word.data[word.length]))
        word.length++;
    size_t taken = word.length;
    while (taken < line->length && is_blank(line->data[taken]))
        taken++;
    *line = (struct bytes){line->data + taken, line->length - taken};
    return word;
}

bool shebang_take_prefix(struct bytes *word, const char *prefix)
{
    size_t length = strlen(prefix);
    if (word->length < length || !bytes_is((struct bytes){word->data, length}, prefix))
        return false;
    *word = (struct bytes){word->data + length, word->length - length};
    return true;
}

struct bytes shebang_skip(struct bytes source)
{
    struct bytes line;
    if (!shebang_is_present(source) || !shebang_line(source, &line))
        return source;
    return (struct bytes){line.data + line.length, source.length - line.length - 2};
}

static bool refuse(struct buffer *error, const char *text, struct bytes word)
{
    if (error)
        buffer_printf(error, "ERR %s%.*s", text, BYTES_SHOWN(word, SHOWN_MAX));
    return false;
}

static bool read_flag_list(struct bytes list, uint32_t *flags, struct buffer *error)
{
    const char *end = list.data + list.length;
    for (const char *at = list.data, *comma = at; list.length && comma;
         at = comma ? comma + 1 : end) {
        comma = memchr(at, ',', (size_t)(end - at));
        struct bytes name = {at, (size_t)((comma ? comma : end) - at)};
        if (!script_flag_named(name))
            return refuse(error, "Unexpected flag in script shebang: ", name);
        *flags |= script_flag_named(name);
    }
    return true;
}

bool shebang_read_flags(struct bytes source, uint32_t *flags, struct buffer *error)
{
    *flags = shebang_is_present(source) ? 0 : SCRIPT_HAS_NO_SHEBANG;
    if (*flags)
        return true;
    struct bytes line;
    if (!shebang_line(source, &line))
        return refuse(error, "Invalid script shebang", BYTES(""));
    struct bytes engine = shebang_next_word(&line);
    if (!bytes_equal(engine, BYTES("lua")))
        return refuse(error, "Unexpected engine in script shebang: #!", engine);
    while (line.length) {
        struct bytes option = shebang_next_word(&line);
        if (!shebang_take_prefix(&option, "flags="))
            return refuse(error, "Unknown lua shebang option: ", option);
        if (!read_flag_list(option, flags, error))
            return false;
    }
    return true;
}
