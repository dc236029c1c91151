/* A setting's last line receives the new value, and its other lines are removed. A setting that has
 * no line, or that a later `include` could override, is appended to the file. */
#include "control/config/edit.h"

#include "control/config/syntax.h"
#include "core/base/words.h"

enum { NAME_BYTES_MAX = 128 };

struct editor {
    struct edit *edits;
    size_t count;
    const char *line_end;
    bool has_includes;
    struct buffer *out;
};

/* Returns the line's first word. An overlong word is truncated, and then matches no setting. */
static struct bytes name_of(struct bytes content, char room[static NAME_BYTES_MAX])
{
    size_t length;
    content.length = MIN(content.length, NAME_BYTES_MAX);
    return words_next(&content, room, &length) == WORD_FOUND ? (struct bytes){room, length}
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

static void write_line(const struct editor *editor, const struct setting *setting,
                       struct bytes value)
{
    struct buffer *out = editor->out;
    buffer_printf(out, "%s ", setting->name);
    if (setting->flags & SETTING_DIRECTIVE && value.length) {
        buffer_append(out, value);
    } else if (setting->flags & SETTING_WORDS) {
        syntax_write_word(out, bytes_take_before(&value, BYTES(" ")));
        while (value.length) {
            buffer_append(out, BYTES(" "));
            syntax_write_word(out, bytes_take_before(&value, BYTES(" ")));
        }
    } else {
        syntax_write_word(out, value);
    }
    buffer_printf(out, "%s", editor->line_end);
}

/* Writes a setting's lines. An empty value that is also the default needs no line. If the file has
 * includes, a list is first reset with "", to drop the included entries. */
static void write_setting(const struct editor *editor, const struct edit *edit)
{
    const struct setting *setting = edit->setting;
    struct bytes value = buffer_bytes(&edit->value);
    bool is_list = setting->flags & (SETTING_REPEATS | SETTING_DIRECTIVE);
    const char *separator = setting->flags & SETTING_DIRECTIVE ? "\n" : setting->separator;
    if (!value.length && !setting->initial[0] && !editor->has_includes)
        return;
    bool may_be_empty = setting->type == SETTING_TEXT || !setting->initial[0];
    if (is_list && may_be_empty && value.length && editor->has_includes)
        write_line(editor, setting, BYTES(""));
    if (!is_list || !separator || strcmp(separator, " ") == 0) {
        write_line(editor, setting, value);
        return;
    }
    do
        write_line(editor, setting, bytes_take_before(&value, bytes_of(separator)));
    while (value.length);
}

static void find_last_lines(struct editor *editor, struct bytes text)
{
    while (text.length) {
        char room[NAME_BYTES_MAX];
        struct config_line line = syntax_take_line(&text);
        struct bytes name = name_of(line.content, room);
        struct edit *edit = edit_named(editor, name);
        if (edit)
            edit->last_line = line.whole.data;
        if (!bytes_is(name, "include"))
            continue;
        editor->has_includes = true;
        for (size_t i = 0; i < editor->count; i++)
            editor->edits[i].last_line = NULL;
    }
}

void config_edit(struct bytes text, struct edit *edits, size_t count, struct buffer *out)
{
    struct editor editor = {.edits = edits,
                            .count = count,
                            .line_end = memchr(text.data, '\r', text.length) ? "\r\n" : "\n",
                            .out = out};
    find_last_lines(&editor, text);
    while (text.length) {
        char room[NAME_BYTES_MAX];
        struct config_line line = syntax_take_line(&text);
        const struct edit *edit = edit_named(&editor, name_of(line.content, room));
        if (!edit) {
            buffer_append(out, line.whole);
            buffer_printf(out, "%s", line.is_ended ? "" : editor.line_end);
            continue;
        }
        if (!out->length)
            buffer_append(out, syntax_order_mark(line.whole));
        if (edit->last_line == line.whole.data)
            write_setting(&editor, edit);
    }
    for (size_t i = 0; i < count; i++) {
        out->failed |= edits[i].value.failed;
        if (!edits[i].last_line)
            write_setting(&editor, &edits[i]);
    }
}
