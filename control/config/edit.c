/* A setting's last line takes its new value, and its other lines go. One that has no line, or that
 * a later `include` could override, is added at the end. */
#include "control/config/edit.h"

#include <ctype.h>

#include "core/base/words.h"

enum { NAME_BYTES_MAX = 128 };

struct editor {
    struct edit *edits;
    size_t count;
    const char *line_end;
    bool has_includes;
    struct buffer *out;
};

/* Takes the delimiter too. */
static struct bytes take_until(struct bytes *text, struct bytes delimiter)
{
    const char *found = memmem(text->data, text->length, delimiter.data, delimiter.length);
    struct bytes part = {text->data, found ? (size_t)(found - text->data) : text->length};
    size_t taken = part.length + (found ? delimiter.length : 0);
    *text = (struct bytes){text->data + taken, text->length - taken};
    return part;
}

static struct bytes name_of(struct bytes line, char room[static NAME_BYTES_MAX])
{
    size_t length;
    while (line.length && isspace((unsigned char)*line.data))
        line = (struct bytes){line.data + 1, line.length - 1};
    line.length = MIN(line.length, NAME_BYTES_MAX);
    return words_next(&line, room, &length) == WORD_FOUND ? (struct bytes){room, length}
                                                          : BYTES("");
}

static struct edit *edit_named(const struct editor *editor, struct bytes name)
{
    const struct setting *setting = setting_find(name);
    for (size_t i = 0; i < editor->count; i++)
        if (editor->edits[i].setting == setting)
            return &editor->edits[i];
    return NULL;
}

static void write_word(struct buffer *out, struct bytes word)
{
    bool is_plain = word.length > 0;
    for (size_t i = 0; i < word.length; i++)
        is_plain &= isgraph((unsigned char)word.data[i]) && !strchr("\"'\\", word.data[i]);
    buffer_printf(out, is_plain ? " " : " \"");
    buffer_append_escaped(out, word);
    if (!is_plain)
        buffer_printf(out, "\"");
}

static void write_line(const struct editor *editor, const struct setting *setting,
                       struct bytes value)
{
    buffer_printf(editor->out, "%s", setting->name);
    if (setting->flags & SETTING_WORDS) {
        do
            write_word(editor->out, take_until(&value, BYTES(" ")));
        while (value.length);
    } else {
        write_word(editor->out, value);
    }
    buffer_printf(editor->out, "%s", editor->line_end);
}

/* Nothing need be said of an empty default. A list is emptied of what was included. */
static void write_setting(const struct editor *editor, const struct edit *edit)
{
    const struct setting *setting = edit->setting;
    struct bytes value = buffer_bytes(&edit->value);
    bool repeats = setting->flags & SETTING_REPEATS;
    if (!value.length && !setting->initial[0] && !editor->has_includes)
        return;
    if (repeats && setting->type == SETTING_TEXT && value.length && editor->has_includes)
        write_line(editor, setting, BYTES(""));
    if (!repeats || !setting->separator || strcmp(setting->separator, " ") == 0) {
        write_line(editor, setting, value);
        return;
    }
    do
        write_line(editor, setting, take_until(&value, bytes_of(setting->separator)));
    while (value.length);
}

static void find_last_lines(struct editor *editor, struct bytes text)
{
    while (text.length) {
        char room[NAME_BYTES_MAX];
        struct bytes line = take_until(&text, BYTES("\n")), name = name_of(line, room);
        struct edit *edit = edit_named(editor, name);
        if (edit)
            edit->last_line = line.data;
        if (!bytes_is(name, "include"))
            continue;
        editor->has_includes = true;
        for (size_t i = 0; i < editor->count; i++)
            editor->edits[i].last_line = NULL;
    }
}

void config_edit(struct bytes text, struct edit *edits, size_t count, struct buffer *out)
{
    struct bytes order_mark = BYTES("\xef\xbb\xbf");
    struct editor editor = {edits, count, memchr(text.data, '\r', text.length) ? "\r\n" : "\n",
                            .out = out};
    if (bytes_equal((struct bytes){text.data, MIN(text.length, order_mark.length)}, order_mark)) {
        buffer_append(out, order_mark);
        take_until(&text, order_mark);
    }
    find_last_lines(&editor, text);
    while (text.length) {
        char room[NAME_BYTES_MAX];
        struct bytes line = take_until(&text, BYTES("\n"));
        const struct edit *edit = edit_named(&editor, name_of(line, room));
        if (!edit) {
            buffer_append(out, line);
            buffer_printf(out, "%s", text.data == line.data + line.length ? editor.line_end : "\n");
        } else if (edit->last_line == line.data) {
            write_setting(&editor, edit);
        }
    }
    for (size_t i = 0; i < count; i++) {
        out->failed |= edits[i].value.failed;
        if (!edits[i].last_line)
            write_setting(&editor, &edits[i]);
    }
}
