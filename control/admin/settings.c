/* The server side of `mayflyctl config get`. Unlike CONFIG GET, it runs on the main thread and
 * hides secrets by default. */
#include "control/admin/admin.h"
#include "control/admin/values.h"
#include "core/base/glob.h"
#include "core/base/nearest.h"
#include "core/runtime/settings/setting.h"

/* A setting that has no effect is shown only if it is named exactly. */
static bool matches(const struct setting *setting, struct bytes pattern)
{
    return (setting->flags & SETTING_IGNORED
                ? bytes_is(pattern, setting->name)
                : glob_match_any_case(pattern, bytes_of(setting->name))) ||
           (setting->alias && bytes_is(pattern, setting->alias));
}

static bool is_wanted(const struct setting *setting, const json_t *patterns)
{
    for (size_t i = 0; i < json_array_size(patterns); i++)
        if (matches(setting, value_bytes(json_array_get(patterns, i))))
            return true;
    return json_array_size(patterns) == 0 && !(setting->flags & SETTING_IGNORED);
}

static bool matches_any(struct bytes pattern, struct buffer *error)
{
    struct nearest nearest = nearest_start(pattern);
    const struct setting *setting;
    for (size_t i = 0; (setting = setting_at(i)); i++) {
        if (setting->flags & SETTING_DIRECTIVE)
            continue;
        if (matches(setting, pattern))
            return true;
        nearest_consider(&nearest, setting->name);
    }
    buffer_printf(error, "there is no setting '%.*s'", BYTES_SHOWN(pattern, KIB));
    if (nearest.name)
        buffer_printf(error, "; did you mean '%s'?", nearest.name);
    return false;
}

static json_t *describe(const struct setting *setting, const json_t *request)
{
    struct buffer value = {0};
    setting_format(setting, &value);
    bool hides = setting->flags & SETTING_SECRET && value.length &&
                 !json_is_true(json_object_get(request, "secrets"));
    json_t *row =
        value.failed
            ? NULL
            : json_pack("{s:s, s:o, s:s}", "setting", setting->name, "value",
                        hides ? json_string("(hidden)") : value_text(buffer_bytes(&value)), "set",
                        setting->flags & SETTING_AT_START ? "at start" : "any time");
    buffer_free(&value);
    if (json_is_true(json_object_get(request, "explain")))
        json_object_update_new(
            row, json_pack("{s:s?, s:s?}", "default", setting->initial, "meaning", setting->help));
    return row;
}

static json_t *handle_get(const json_t *request, struct buffer *error)
{
    const json_t *patterns = json_object_get(request, "patterns");
    for (size_t i = 0; i < json_array_size(patterns); i++)
        if (!matches_any(value_bytes(json_array_get(patterns, i)), error))
            return NULL;
    json_t *rows = json_array();
    const struct setting *setting;
    for (size_t i = 0; (setting = setting_at(i)); i++) {
        if (!(setting->flags & SETTING_DIRECTIVE) && is_wanted(setting, patterns) &&
            json_array_append_new(rows, describe(setting, request)) != 0) {
            json_decref(rows);
            return NULL;
        }
    }
    return rows;
}

static const struct admin_request requests[] = {{.name = "config get", .handle = handle_get}};
REGISTER_ADMIN_REQUESTS(requests)
