#include "control/ctl/fields.h"

#include <stdlib.h>
#include <string.h>

enum { DECIMAL = 10 };

const char *field_text(const json_t *fields, const char *name)
{
    const char *text = json_string_value(json_object_get(fields, name));
    return text ? text : "";
}

json_int_t field_number(const json_t *fields, const char *name)
{
    return strtoll(field_text(fields, name), NULL, DECIMAL);
}

bool field_is(const json_t *fields, const char *name, const char *expected)
{
    return strcmp(field_text(fields, name), expected) == 0;
}

json_t *field_split(const char *text)
{
    json_t *parts = json_object();
    for (size_t length; *text; text += length + (text[length] == ',')) {
        length = strcspn(text, ",");
        size_t name_length = strcspn(text, "=");
        if (name_length < length)
            json_object_setn_new(parts, text, name_length,
                                 json_stringn(text + name_length + 1, length - name_length - 1));
    }
    return parts;
}
