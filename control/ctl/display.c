#include "control/ctl/display.h"

#include <ctype.h>
#include <libsmartcols.h>
#include <time.h>
#include <unistd.h>

#include "control/ctl/screen.h"
#include "core/base/buffer.h"

enum {
    COLUMNS_MAX = 32,
    BAR_WIDTH = 30,
    INVISIBLE_BYTES = 3,
    JSON_STYLE = JSON_ENSURE_ASCII | JSON_ENCODE_ANY | JSON_REAL_PRECISION(12)
};

/* An output stream for tables, and the state of the last table printed to it. */
struct printer {
    FILE *out;
    bool has_table;
    bool continues;             /* extend the last table: same widths, no headings */
    size_t widths[COLUMNS_MAX]; /* of the last table's columns */
};

bool display_as_json;
static struct printer pages;
static time_t progress_start_s; /* 0 while no progress is shown */

static void end_progress(void)
{
    if (progress_start_s)
        (void)fputs("\r\033[K", stderr);
    progress_start_s = 0;
}

static bool is_table(const json_t *value)
{
    return json_is_object(json_array_get(value, 0));
}

static void append_size(struct buffer *text, double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; bytes >= KIB && unit + 1 < ARRAY_COUNT(units); unit++)
        bytes /= KIB;
    buffer_printf(text, "%.*f %s", unit > 0, bytes, units[unit]);
}

/* Whether the text starts with a zero-width or bidirectional control character. The C library
 * considers these printable, but a terminal hides them or reverses the line. */
static bool starts_invisibly(const char *text)
{
    static const char *const ranges[][2] = {{"\xe2\x80\x8b", "\xe2\x80\x8f"},
                                            {"\xe2\x80\xaa", "\xe2\x80\xae"},
                                            {"\xe2\x81\xa0", "\xe2\x81\xa9"}};
    for (size_t i = 0; i < ARRAY_COUNT(ranges); i++)
        if (strncmp(text, ranges[i][0], INVISIBLE_BYTES) >= 0 &&
            strncmp(text, ranges[i][1], INVISIBLE_BYTES) <= 0)
            return strnlen(text, INVISIBLE_BYTES) == INVISIBLE_BYTES;
    return false;
}

static void append_string(struct buffer *text, const char *string)
{
    for (struct bytes letter; *string; string += letter.length) {
        letter = (struct bytes){string, starts_invisibly(string) ? INVISIBLE_BYTES : 1};
        (letter.length > 1 ? buffer_append_escaped : buffer_append)(text, letter);
    }
}

static void append_value(struct buffer *text, const char *name, const json_t *value)
{
    if (json_is_string(value)) {
        append_string(text, json_string_value(value));
    } else if (json_is_number(value) && bytes_end_with(bytes_of(name), BYTES("_bytes"))) {
        append_size(text, json_number_value(value));
    } else if (json_is_number(value) && bytes_end_with(bytes_of(name), BYTES("_percent"))) {
        buffer_printf(text, "%.*f%%", json_is_real(value), json_number_value(value));
    } else if (json_is_integer(value)) {
        buffer_printf(text, "%lld", json_integer_value(value));
    } else if (json_is_real(value)) {
        buffer_printf(text, "%.2f", json_real_value(value));
    } else if (json_is_boolean(value)) {
        buffer_printf(text, json_is_true(value) ? "yes" : "no");
    } else if (json_array_size(value)) {
        for (size_t i = 0; i < json_array_size(value); i++) {
            buffer_append(text, i ? BYTES(" ") : BYTES(""));
            append_value(text, name, json_array_get(value, i));
        }
    } else {
        buffer_printf(text, json_is_array(value) ? "none" : "-");
    }
}

/* Formats a value into a table cell, and returns the cell's width. */
static size_t set_cell(struct libscols_line *line, size_t column, const char *name,
                       const json_t *value)
{
    struct buffer text = {0};
    append_value(&text, name, value);
    scols_line_set_data(line, column, buffer_string(&text));
    size_t width = text.length;
    buffer_free(&text);
    return width;
}

/* Appends a member's name as a label. It omits _bytes and _percent, because the values show those
 * units. */
static void append_label(struct buffer *text, const char *name, bool capitals)
{
    const char *end = bytes_end_with(bytes_of(name), BYTES("_bytes")) ||
                              bytes_end_with(bytes_of(name), BYTES("_percent"))
                          ? strrchr(name, '_')
                          : strchr(name, '\0');
    for (; name < end; name++)
        buffer_printf(text, "%c", *name == '_' ? ' ' : capitals ? toupper(*name) : *name);
}

/* libsmartcols escapes unprintable characters. Backslashes are exempt, so that the server's escapes
 * are not escaped twice. */
static void add_column(struct libscols_table *table, const char *heading, size_t width, int flags)
{
    scols_column_set_safechars(scols_table_new_column(table, heading, (double)width, flags), "\\");
}

static void print_table(struct printer *printer, struct libscols_table *table)
{
    if (!scols_table_is_empty(table)) {
        if (printer->has_table && !printer->continues)
            (void)fputc('\n', printer->out);
        printer->has_table = true;
        scols_table_set_stream(table, printer->out);
        scols_table_set_termforce(table, SCOLS_TERMFORCE_NEVER);
        scols_table_set_column_separator(table, "  ");
        scols_print_table(table);
    }
    scols_unref_table(table);
}

static bool is_text_column(const json_t *rows, const char *name)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *value = json_object_get(json_array_get(rows, i), name);
        if (value && !json_is_null(value))
            return !json_is_number(value);
    }
    return false;
}

static void show_rows(struct printer *printer, json_t *rows)
{
    struct libscols_table *table = scols_new_table();
    scols_table_enable_noheadings(table, printer->continues);
    json_t *first = json_array_get(rows, 0), *row, *value;
    const char *name;
    size_t index, column = 0;
    assert(json_object_size(first) <= COLUMNS_MAX);
    json_object_foreach (first, name, value) {
        struct buffer heading = {0};
        append_label(&heading, name, true);
        printer->widths[column] = printer->continues ? printer->widths[column] : heading.length;
        add_column(table, buffer_string(&heading), printer->widths[column++],
                   is_text_column(rows, name) ? 0 : SCOLS_FL_RIGHT);
        buffer_free(&heading);
    }
    json_array_foreach (rows, index, row) {
        struct libscols_line *line = scols_table_new_line(table, NULL);
        column = 0;
        json_object_foreach (first, name, value) {
            size_t width = set_cell(line, column, name, json_object_get(row, name));
            printer->widths[column] = MAX(printer->widths[column], width);
            column++;
        }
    }
    print_table(printer, table);
}

static void show_object(struct printer *printer, json_t *object, const char *title)
{
    struct libscols_table *table = scols_new_table();
    scols_table_enable_noheadings(table, true);
    add_column(table, "name", 0, 0);
    add_column(table, "value", 0, 0);
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value) {
        if (json_is_object(value) || is_table(value))
            continue;
        /* A section's "name" member is labelled with the section's title. */
        struct buffer label = {0};
        append_label(&label, title && strcmp(name, "name") == 0 ? title : name, false);
        struct libscols_line *line = scols_table_new_line(table, NULL);
        scols_line_set_data(line, 0, buffer_string(&label));
        set_cell(line, 1, name, value);
        buffer_free(&label);
    }
    print_table(printer, table);
    json_object_foreach (object, name, value) {
        if (json_is_object(value))
            show_object(printer, value, name);
        else if (is_table(value))
            show_rows(printer, value);
    }
}

static void show(FILE *out, json_t *result, size_t json_style)
{
    end_progress();
    struct printer printer = {.out = out};
    if (!display_as_json && json_is_object(result)) {
        show_object(&printer, result, NULL);
    } else if (!display_as_json && is_table(result)) {
        show_rows(&printer, result);
    } else if (!display_as_json && json_is_array(result) && !json_array_size(result)) {
        (void)fputs("(none)\n", out);
    } else {
        json_dumpf(result, out, JSON_STYLE | json_style);
        (void)fputc('\n', out);
    }
}

void display(json_t *result)
{
    show(stdout, result, JSON_INDENT(2));
}

void display_frame(FILE *out, json_t *frame)
{
    show(out, frame, JSON_COMPACT);
}

void display_page(json_t *rows)
{
    end_progress();
    pages.out = stdout;
    for (size_t i = 0; display_as_json && i < json_array_size(rows); i++) {
        printf(pages.continues || i ? ",\n  " : "[\n  ");
        json_dumpf(json_array_get(rows, i), stdout, JSON_STYLE);
    }
    if (!display_as_json)
        show_rows(&pages, rows);
    pages.continues = true;
}

void display_end_pages(void)
{
    end_progress();
    if (display_as_json)
        puts(pages.continues ? "\n]" : "[]");
    else if (!pages.continues)
        puts("(none)");
    (void)fflush(stdout);
}

void display_progress_text(const char *format, ...)
{
    if (!isatty(STDERR_FILENO))
        return;
    if (!progress_start_s)
        progress_start_s = time(NULL);
    struct buffer text = {0};
    va_list values;
    va_start(values, format);
    buffer_vprintf(&text, format, values);
    va_end(values);
    (void)fprintf(stderr, "\r%s, %lld s\033[K", buffer_string(&text),
                  (long long)(time(NULL) - progress_start_s));
    buffer_free(&text);
}

void display_progress_of(const char *step, int percent)
{
    char bar[BAR_WIDTH];
    memset(bar, '#', sizeof bar);
    if (percent < 0)
        display_progress_text("%s", step[0] ? step : "Working");
    else
        display_progress_text("%s%s[%-*.*s] %d%%", step, step[0] ? " " : "", BAR_WIDTH,
                              MIN(percent, 100) * BAR_WIDTH / 100, bar, MIN(percent, 100));
}

void display_progress(int percent)
{
    display_progress_of("", percent);
}

void display_error(const char *format, ...)
{
    struct buffer raw = {0}, plain = {0};
    va_list values;
    va_start(values, format);
    buffer_vprintf(&raw, format, values);
    va_end(values);
    for (size_t i = 0; i < raw.length; i++) {
        struct bytes byte = {raw.data + i, 1};
        (raw.data[i] == '"' || raw.data[i] == '\\' ? buffer_append : buffer_append_escaped)(&plain,
                                                                                            byte);
    }
    end_progress();
    screen_close();
    (void)fprintf(stderr, "mayflyctl: %s\n", buffer_string(&plain));
    buffer_free(&raw);
    buffer_free(&plain);
}
