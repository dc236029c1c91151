/* `mayflyctl config get|set|rewrite` and `mayflyctl log-level`. */
#include "control/ctl/client.h"
#include "control/ctl/display.h"
#include "control/ctl/secret.h"

/* Fetches the named settings from the server, and releases `names`. */
static enum exit_code get(json_t *names, json_t **rows)
{
    return client_ask_new(json_pack("{s:s, s:o}", "request", "config get", "patterns", names),
                          rows);
}

static json_t *suggest_names(void)
{
    json_t *rows, *names = json_array();
    get(json_array(), &rows);
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_array_append(names, json_object_get(json_array_get(rows, i), "setting"));
    json_decref(rows);
    return names;
}

static enum exit_code read_pairs(json_t *pairs, json_t *names)
{
    for (size_t i = 0; i < json_array_size(pairs); i += 2) {
        const char *value = json_string_value(json_array_get(pairs, i + 1));
        if (!value) {
            display_error("each name takes one value; quote a value that has spaces");
            return EXIT_USAGE;
        }
        if (strcmp(value, "-") == 0 &&
            json_array_set_new(pairs, i + 1, secret_read(stdin, "Value: ")) != 0) {
            display_error("standard input has no value for %s",
                          json_string_value(json_array_get(pairs, i)));
            return EXIT_USAGE;
        }
        json_array_append(names, json_array_get(pairs, i));
    }
    return EXIT_DONE;
}

static json_t *compare(const json_t *before, const json_t *after)
{
    json_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(after); i++) {
        const json_t *row = json_array_get(after, i);
        json_array_append_new(rows,
                              json_pack("{s:s, s:s, s:s}", "setting", ctl_text(row, "setting"),
                                        "was", ctl_text(json_array_get(before, i), "value"), "now",
                                        ctl_text(row, "value")));
    }
    return rows;
}

static enum exit_code change(json_t *pairs, json_t **result)
{
    json_t *names = json_array(), *before = NULL, *after = NULL;
    enum exit_code code = read_pairs(pairs, names);
    if (code == EXIT_DONE)
        code = get(json_incref(names), &before);
    if (code == EXIT_DONE) {
        json_t *words = json_pack("[s,s]", "config", "set");
        json_array_extend(words, pairs);
        code = client_run(words);
    }
    if (code == EXIT_DONE && (code = get(json_incref(names), &after)) == EXIT_DONE)
        *result = compare(before, after);
    json_decref(names);
    json_decref(before);
    json_decref(after);
    return code;
}

static enum exit_code set(json_t *request, json_t **result)
{
    return change(json_object_get(request, "pairs"), result);
}

static enum exit_code rewrite(json_t *request, json_t **result)
{
    (void)request;
    enum exit_code code = client_run(json_pack("[s,s]", "config", "rewrite"));
    if (code == EXIT_DONE)
        *result = json_pack("{s:b}", "rewritten", true);
    return code;
}

static enum exit_code log_level(json_t *request, json_t **result)
{
    const char *level = ctl_text(request, "level");
    json_t *rows = NULL;
    enum exit_code code =
        level ? client_run(json_pack("[s,s,s,s]", "config", "set", "loglevel", level)) : EXIT_DONE;
    if (code == EXIT_DONE && (code = get(json_pack("[s]", "loglevel"), &rows)) == EXIT_DONE)
        *result = json_pack("{s:s}", "log_level", ctl_text(json_array_get(rows, 0), "value"));
    json_decref(rows);
    return code;
}

static const struct ctl_command commands[] = {
    {.name = "config get",
     .summary = "Show running settings",
     .arguments = {{.name = "patterns",
                    .value = "PATTERN",
                    .help = "Setting names or glob patterns; all settings by default",
                    .flags = CTL_OPTIONAL | CTL_REPEATED,
                    .suggest = suggest_names}},
     .options = {{.name = "explain", .help = "Also show each setting's default and description"},
                 {.name = "secrets", .help = "Show passwords too"}},
     .example = "config get 'maxmemory*'"},
    {.name = "config set",
     .summary = "Change running settings atomically",
     .details = "This can also change protected settings, such as dir. The config file is "
                "unchanged until you run config rewrite.",
     .arguments =
         {{.name = "pairs",
           .value = "NAME VALUE",
           .help = "A VALUE of - is read from standard input, which keeps a password out of ps "
                   "and the shell's history",
           .flags = CTL_REPEATED,
           .suggest = suggest_names}},
     .run = set,
     .example = "config set maxmemory 4gb maxmemory-policy allkeys-lru"},
    {.name = "config rewrite",
     .summary = "Write the running settings to the config file",
     .details = "The file's comments and other lines are kept.",
     .run = rewrite},
    {.name = "log-level",
     .summary = "Show or change how much the server logs",
     .arguments = {{.name = "level",
                    .value = "debug|verbose|notice|warning|nothing",
                    .help = "The new log level",
                    .flags = CTL_OPTIONAL}},
     .run = log_level},
};
REGISTER_CTL_COMMANDS(commands)
