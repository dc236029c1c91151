#include "control/metrics/exposition.h"

#include <stdio.h>

#include "core/base/number.h"

static const struct unit {
    const char *declared, *exposed;
    double divisor;
} units[] = {
    {"_ns", "_seconds", 1e9},           {"_us", "_seconds", 1e6},
    {"_ms", "_seconds", 1e3},           {"_milliseconds", "_seconds", 1e3},
    {"_in_seconds", "_seconds", 1},     {"_per_sec", "_per_second", 1},
    {"_time", "_timestamp_seconds", 1}, {"", "", 1},
};

static void append_escaped(struct buffer *out, const char *text, const char *special)
{
    for (; *text; text++) {
        if (strchr(special, *text))
            buffer_append(out, BYTES("\\"));
        buffer_append(out, *text == '\n' ? BYTES("n") : (struct bytes){text, 1});
    }
}

struct family family_begin(struct buffer *out, const char *name, const char *type, const char *help)
{
    bool is_counter = strcmp(type, "counter") == 0;
    if (is_counter && strncmp(name, "total_", strlen("total_")) == 0)
        name += strlen("total_");
    const struct unit *unit = units;
    while (!bytes_end_with(bytes_of(name), bytes_of(unit->declared)))
        unit++;
    struct family family = {.out = out, .divisor = unit->divisor};
    (void)snprintf(family.name, sizeof family.name, "mayfly_%.*s%s%s",
                   (int)(strlen(name) - strlen(unit->declared)), name, unit->exposed,
                   is_counter ? "_total" : "");
    buffer_printf(out, "# HELP %s ", family.name);
    append_escaped(out, help, "\\\n");
    buffer_printf(out, "\n# TYPE %s %s\n", family.name, type);
    return family;
}

static void write_value(const struct family *family, double value)
{
    char text[DOUBLE_TEXT_MAX];
    buffer_append(family->out, BYTES(" "));
    buffer_append(family->out, format_double(text, value / family->divisor));
    buffer_append(family->out, BYTES("\n"));
}

void family_write(const struct family *family, double value)
{
    buffer_append(family->out, bytes_of(family->name));
    write_value(family, value);
}

void family_write_labelled(const struct family *family, const char *label, const char *text,
                           double value)
{
    buffer_printf(family->out, "%s{%s=\"", family->name, label);
    append_escaped(family->out, text, "\\\n\"");
    buffer_append(family->out, BYTES("\"}"));
    write_value(family, value);
}

void family_write_numbered(const struct family *family, const char *label, unsigned number,
                           double value)
{
    buffer_printf(family->out, "%s{%s=\"%u\"}", family->name, label, number);
    write_value(family, value);
}
