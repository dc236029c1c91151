/* `mayflyctl config check`: what is valid in the running settings, yet looks unwise. */
#include "control/admin/admin.h"
#include "core/stampede/rule.h"

static json_t *handle_check(const json_t *request, struct buffer *error)
{
    (void)request, (void)error;
    struct buffer text = {0};
    json_t *rows = json_array();
    rules_write_warnings(&text);
    for (const char *line = buffer_string(&text), *end; (end = strchr(line, '\n')); line = end + 1)
        json_array_append_new(rows, json_pack("{s:s%}", "warning", line, (size_t)(end - line)));
    buffer_free(&text);
    return json_pack("{s:o}", "warnings", rows);
}

static const struct admin_request requests[] = {{"config check", handle_check}};
REGISTER_ADMIN_REQUESTS(requests)
