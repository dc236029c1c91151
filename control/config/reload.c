#include "control/config/reload.h"

#include <time.h>

#include "control/admin/admin.h"
#include "control/config/check.h"
#include "control/config/config.h"
#include "control/config/loosening.h"
#include "core/base/log.h"
#include "core/base/words.h"
#include "core/runtime/settings/staged.h"
#include "core/runtime/thread.h"

enum { STAGING_POLLS_MAX = 20 * NS_PER_S / STAGED_POLL_NS };

enum outcome { UNCHANGED, APPLIED, NEEDS_RESTART, KEPT, OUTCOMES };

static const char *const outcome_names[OUTCOMES] = {
    [APPLIED] = "applied", [NEEDS_RESTART] = "needs a restart", [KEPT] = "kept as set at run time"};

struct plan {
    struct {
        struct buffer in_file, running;
        enum outcome outcome;
    } each[SETTINGS_MAX];
    struct bytes words[2 * SETTINGS_MAX]; /* the names and values to apply */
    size_t word_count;
};

static bool unquote(const json_t *word, struct buffer *value)
{
    struct bytes text = {json_string_value(word), json_string_length(word)};
    return text.data && buffer_reserve(value, text.length) &&
           words_next(&text, value->data, &value->length) == WORD_FOUND;
}

static enum outcome classify_change(size_t index, struct bytes in_file, struct bytes running)
{
    unsigned flags = setting_at(index)->flags;
    if (bytes_equal(in_file, running))
        return UNCHANGED;
    if (bytes_equal(in_file, config_given(index)))
        return flags & SETTING_DIRECTIVE ? UNCHANGED : KEPT;
    return flags & SETTING_AT_START ? NEEDS_RESTART : APPLIED;
}

static size_t index_of(const char *name)
{
    return setting_index(setting_find(bytes_of(name)));
}

static bool needs_restart(const struct plan *plan)
{
    size_t index = 0;
    while (setting_at(index) && plan->each[index].outcome != NEEDS_RESTART)
        index++;
    return setting_at(index);
}

static void defer_if_loosening(struct plan *plan, size_t index)
{
    if (plan->each[index].outcome == APPLIED &&
        loosens_access(setting_at(index), buffer_bytes(&plan->each[index].in_file)))
        plan->each[index].outcome = NEEDS_RESTART;
}

/* A file may remove one protection because it adds another, such as users, `bind` or client
 * certificates. If any change needs a restart, the removal is deferred until then too. Clearing
 * `requirepass` is also deferred if there are ACL users, which may set the default user's
 * password. */
static void defer_loosening(struct plan *plan)
{
    bool is_partial = needs_restart(plan);
    if (plan->each[index_of("user")].in_file.length ||
        plan->each[index_of("aclfile")].in_file.length)
        defer_if_loosening(plan, index_of("requirepass"));
    for (size_t i = 0; is_partial && setting_at(i); i++)
        defer_if_loosening(plan, i);
}

static bool make_plan(struct plan *plan, const json_t *values, struct buffer *error)
{
    const struct setting *setting;
    for (size_t i = 0; (setting = setting_at(i)); i++) {
        struct buffer *in_file = &plan->each[i].in_file, *running = &plan->each[i].running;
        setting_format(setting, running);
        if (running->failed || !unquote(json_object_get(values, setting->name), in_file)) {
            buffer_printf(error, "out of memory");
            return false;
        }
        plan->each[i].outcome = classify_change(i, buffer_bytes(in_file), buffer_bytes(running));
    }
    defer_loosening(plan);
    for (size_t i = 0; (setting = setting_at(i)); i++) {
        if (plan->each[i].outcome == APPLIED) {
            plan->words[plan->word_count++] = bytes_of(setting->name);
            plan->words[plan->word_count++] = buffer_bytes(&plan->each[i].in_file);
        }
    }
    return true;
}

/* Loads the staged settings even if none has changed, so that renewed certificates are read. */
static bool stage(struct staged_change *change, const struct plan *plan, struct buffer *error)
{
    enum staged_status status;
    size_t failed_at;
    for (unsigned polls = 0; (status = staged_poll(change, plan->word_count, plan->words, error,
                                                   &failed_at)) == STAGED_PENDING;
         polls++) {
        if (polls == STAGING_POLLS_MAX) {
            buffer_printf(error, "reading the certificates takes too long");
            break;
        }
        nanosleep(&(struct timespec){.tv_nsec = STAGED_POLL_NS}, NULL);
    }
    return status == STAGED_IS_READY;
}

static bool has_staged_settings(void)
{
    size_t index = 0;
    while (setting_at(index) && !staged_covers(setting_at(index)))
        index++;
    return setting_at(index);
}

static bool apply_plan(const struct plan *plan, struct buffer *error)
{
    struct staged_change *change = NULL;
    if (has_staged_settings() && (!(change = staged_new()) || !stage(change, plan, error))) {
        staged_end(change);
        return false;
    }
    struct buffer cause = {0};
    size_t failed_at;
    settings_lock();
    bool is_done = settings_change(plan->word_count, plan->words, &cause, &failed_at);
    if (is_done && change)
        staged_commit(change);
    settings_unlock();
    if (!is_done)
        buffer_printf(error, "%s: %s", plan->words[failed_at].data, buffer_string(&cause));
    buffer_free(&cause);
    staged_end(change);
    return is_done;
}

static json_t *describe_change(const struct plan *plan, size_t index)
{
    const struct setting *setting = setting_at(index);
    enum outcome outcome = plan->each[index].outcome;
    struct buffer shown = {0};
    buffer_append_escaped(&shown, setting->flags & SETTING_SECRET ? BYTES("(secret)")
                                  : outcome == KEPT ? buffer_bytes(&plan->each[index].running)
                                                    : buffer_bytes(&plan->each[index].in_file));
    json_t *row = json_pack("{s:s,s:s,s:s}", "setting", setting->name, "value",
                            buffer_string(&shown), "outcome", outcome_names[outcome]);
    buffer_free(&shown);
    return row;
}

static json_t *report(const struct plan *plan)
{
    json_t *rows = json_array();
    struct buffer line = {0};
    for (enum outcome outcome = APPLIED; outcome < OUTCOMES; outcome++) {
        size_t earlier = json_array_size(rows);
        for (size_t i = 0; setting_at(i); i++) {
            if (plan->each[i].outcome != outcome)
                continue;
            if (json_array_size(rows) == earlier)
                buffer_printf(&line, "; %s:", outcome_names[outcome]);
            buffer_printf(&line, " %s", setting_at(i)->name);
            json_array_append_new(rows, describe_change(plan, i));
        }
    }
    log_line(needs_restart(plan) ? LOG_LEVEL_WARNING : LOG_LEVEL_NOTICE, "Reloaded %s%s",
             config_file_path(), line.length ? buffer_string(&line) : "; no setting has changed");
    buffer_free(&line);
    return json_pack("{s:o}", "changes", rows);
}

static json_t *reload(struct buffer *error)
{
    static struct plan plan;
    json_t *checked = config_check(NULL, error);
    bool is_done = checked && make_plan(&plan, json_object_get(checked, "values"), error) &&
                   apply_plan(&plan, error);
    json_t *result = is_done ? report(&plan) : NULL;
    for (size_t i = 0; setting_at(i); i++) {
        enum outcome outcome = plan.each[i].outcome;
        if (is_done && (outcome == APPLIED || outcome == UNCHANGED))
            config_note_given(i, &plan.each[i].in_file);
        buffer_free(&plan.each[i].in_file);
        buffer_free(&plan.each[i].running);
    }
    plan.word_count = 0;
    json_decref(checked);
    return result;
}

static json_t *handle_reload(const json_t *request, struct buffer *error)
{
    (void)request;
    json_t *result = NULL;
    config_lock();
    if (config_file_path()[0])
        result = reload(error);
    else
        buffer_printf(error, "the server is running without a config file");
    config_unlock();
    if (!result)
        log_line(LOG_LEVEL_WARNING, "Not reloaded, and nothing has changed: %s",
                 error->length ? buffer_string(error) : "out of memory");
    return result;
}

static const struct admin_request requests[] = {{.name = "config reload", .handle = handle_reload}};
REGISTER_ADMIN_REQUESTS(requests)

void config_reload(void)
{
    assert(on_main_thread());
    struct buffer error = {0};
    json_decref(handle_reload(NULL, &error));
    buffer_free(&error);
}
