#include "control/ctl/display.h"

#include <ctype.h>
#include <libsmartcols.h>
#include <stdio.h>
#include <unistd.h>

#include "core/base/buffer.h"

bool display_as_json;

static bool is_table(const json_t *value)
{
    return json_is_object(json_array_get(value, 0));
}

static void append_value(struct buffer *text, const json_t *value)
{
    if (json_is_string(value)) {
        buffer_append(text, (struct bytes){json_string_value(value), json_string_length(value)});
    } else if (json_is_integer(value)) {
        buffer_printf(text, "%lld", json_integer_value(value));
    } else if (json_is_real(value)) {
        buffer_printf(text, "%.2f", json_real_value(value));
    } else if (json_is_boolean(value)) {
        buffer_printf(text, json_is_true(value) ? "yes" : "no");
    } else if (json_array_size(value)) {
        for (size_t i = 0; i < json_array_size(value); i++) {
            buffer_append(text, i ? BYTES(" ") : BYTES(""));
            append_value(text, json_array_get(value, i));
        }
    } else {
        buffer_printf(text, "-");
    }
}

/* libsmartcols escapes what is not printable. */
static void set_cell(struct libscols_line *line, size_t column, const json_t *value)
{
    struct buffer text = {0};
    append_value(&text, value);
    scols_line_set_data(line, column, buffer_string(&text));
    buffer_free(&text);
}

static void append_label(struct buffer *text, const char *name, bool capitals)
{
    for (; *name; name++)
        buffer_printf(text, "%c", *name == '_' ? ' ' : capitals ? toupper(*name) : *name);
}

static void print_table(struct libscols_table *table)
{
    static bool printed_before;
    if (!scols_table_is_empty(table)) {
        if (printed_before)
            putchar('\n');
        printed_before = true;
        scols_table_set_column_separator(table, "  ");
        scols_print_table(table);
    }
    scols_unref_table(table);
}

static void show_rows(json_t *rows)
{
    struct libscols_table *table = scols_new_table();
    json_t *first = json_array_get(rows, 0), *row, *value;
    const char *name;
    json_object_foreach (first, name, value) {
        struct buffer heading = {0};
        append_label(&heading, name, true);
        scols_table_new_column(table, buffer_string(&heading), 0,
                               json_is_string(value) || json_is_array(value) ? 0 : SCOLS_FL_RIGHT);
        buffer_free(&heading);
    }
    size_t index;
    json_array_foreach (rows, index, row) {
        struct libscols_line *line = scols_table_new_line(table, NULL);
        size_t column = 0;
        json_object_foreach (first, name, value)
            set_cell(line, column++, json_object_get(row, name));
    }
    print_table(table);
}

static void show_object(json_t *object, const char *title)
{
    struct libscols_table *table = scols_new_table();
    scols_table_enable_noheadings(table, true);
    scols_table_new_column(table, "name", 0, 0);
    scols_table_new_column(table, "value", 0, 0);
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value) {
        if (json_is_object(value) || is_table(value))
            continue;
        /* A section's title stands in for its "name". */
        struct buffer label = {0};
        append_label(&label, title && strcmp(name, "name") == 0 ? title : name, false);
        struct libscols_line *line = scols_table_new_line(table, NULL);
        scols_line_set_data(line, 0, buffer_string(&label));
        set_cell(line, 1, value);
        buffer_free(&label);
    }
    print_table(table);
    json_object_foreach (object, name, value) {
        if (json_is_object(value))
            show_object(value, name);
        else if (is_table(value))
            show_rows(value);
    }
}

void display(json_t *result)
{
    if (!display_as_json && json_is_object(result)) {
        show_object(result, NULL);
    } else if (!display_as_json && is_table(result)) {
        show_rows(result);
    } else {
        json_dumpf(result, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_ENCODE_ANY);
        putchar('\n');
    }
}

void display_progress(int percent)
{
    if (isatty(STDERR_FILENO))
        (void)fprintf(stderr, percent < 0 ? "\r    \r" : "%3d%%", percent);
}

void display_error(const char *format, ...)
{
    struct buffer raw = {0}, plain = {0};
    va_list values;
    va_start(values, format);
    buffer_vprintf(&raw, format, values);
    va_end(values);
    buffer_append_escaped(&plain, buffer_bytes(&raw));
    (void)fprintf(stderr, "mayflyctl: %s\n", buffer_string(&plain));
    buffer_free(&raw);
    buffer_free(&plain);
}
