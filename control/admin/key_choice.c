#include "control/admin/key_choice.h"

#include "control/admin/values.h"
#include "core/base/glob.h"

bool key_choice_read(struct key_choice *choice, const json_t *request, struct buffer *error)
{
    buffer_append(&choice->pattern, request_text(request, "match", ""));
    return !choice->pattern.failed && request_database(request, &choice->db, error) &&
           request_number(request, "limit", 1, KEYS_LIMIT_MAX, &choice->limit, error);
}

bool key_is_chosen(const struct key_choice *choice, unsigned db, struct bytes name)
{
    return (choice->db < 0 || choice->db == db) &&
           (!choice->pattern.length || glob_match(buffer_bytes(&choice->pattern), name));
}

json_t *kept_name_value(const struct kept_name *kept)
{
    struct buffer text = {0};
    kept_name_append(&text, kept);
    json_t *value = text.failed ? NULL : value_escaped(buffer_bytes(&text));
    buffer_free(&text);
    return value;
}
