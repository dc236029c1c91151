#include "core/session/acl/directives.h"

#include <stdio.h>

#include "core/base/memory.h"
#include "core/base/words.h"
#include "core/runtime/settings/setting.h"
#include "core/session/acl/file.h"
#include "core/session/acl/users.h"

/* The newline-terminated `user` lines, and the users that they declare. Both are freed once the
 * server has started. */
static struct buffer lines;
static struct acl_user_set checked;

bool acl_has_directives(void)
{
    return lines.length;
}

void acl_forget_directives(void)
{
    buffer_free(&lines);
    acl_user_set_free(&checked);
}

static bool declare(struct acl_user_set *set, struct bytes line, struct buffer *error)
{
    size_t count = 0, count_max = line.length / 2 + 2;
    struct bytes *words = memory_alloc(MEMORY_BUFFERS, count_max * sizeof *words + line.length);
    if (!words) {
        buffer_printf(error, ACL_MEMORY_ERROR);
        return false;
    }
    words[0] = BYTES("");
    char *text = (char *)(words + count_max);
    for (size_t length; words_next(&line, text, &length) == WORD_FOUND; text += length)
        words[count++] = (struct bytes){text, length};
    bool is_declared = acl_user_set_declare(set, MAX(count, 1), words, error);
    memory_free(MEMORY_BUFFERS, words);
    return is_declared;
}

bool acl_read_directives(struct acl_user_set *set, struct buffer *error)
{
    for (struct bytes rest = buffer_bytes(&lines); rest.length;) {
        struct bytes line = bytes_take_until(&rest, "\n"), name = line;
        size_t length_before = error->length;
        name = bytes_take_until(&name, " ");
        buffer_printf(error, "user %.*s: ", BYTES_SHOWN(name, KIB));
        if (!declare(set, line, error))
            return false;
        error->length = length_before;
    }
    return true;
}

static const char *parse_line(struct bytes line)
{
    static char fault[256];
    if (!line.length || bytes_equal(line, BYTES("\"\""))) {
        acl_forget_directives();
        return NULL;
    }
    struct buffer error = {0};
    bool is_declared = declare(&checked, line, &error);
    (void)snprintf(fault, sizeof fault, "%s", buffer_string(&error));
    buffer_free(&error);
    if (!is_declared)
        return fault;
    buffer_append(&lines, line);
    buffer_append(&lines, BYTES("\n"));
    return lines.failed ? "out of memory" : NULL;
}

static void format_user(struct buffer *out, const struct acl_user *user)
{
    struct buffer text = {0};
    acl_user_describe(&text, user);
    for (struct bytes rest = buffer_bytes(&text); rest.length;) {
        words_append_quoted(out, bytes_take_until(&rest, " "));
        buffer_append(out, rest.length ? BYTES(" ") : BYTES("\n"));
    }
    out->failed |= text.failed;
    buffer_free(&text);
}

/* Formats the `user` setting. Before the server starts, its value is the users that the lines
 * declare, which a config reload or rewrite compares to find changes. Afterwards it is the active
 * users. The default user is omitted if `requirepass` implies it, because its line would override
 * any later edit of `requirepass`. */
static void format_lines(struct buffer *out)
{
    struct acl_user_set set = {0};
    struct buffer error = {0};
    if (acl_has_directives())
        out->failed |= !acl_read_directives(&set, &error);
    else if (!acl_file_is_set())
        out->failed |= !acl_users_copy(&set);
    for (size_t i = 0; i < set.count; i++)
        if (acl_has_directives() || !bytes_equal(bytes_of(set.users[i]->name), ACL_DEFAULT_NAME) ||
            !acl_users_default_is_implied(set.users[i]))
            format_user(out, set.users[i]);
    acl_user_set_free(&set);
    buffer_free(&error);
}

static const struct setting settings[] = {
    {.name = "user",
     .type = SETTING_CUSTOM,
     .flags = SETTING_DIRECTIVE | SETTING_WORDS | SETTING_AT_START | SETTING_SECRET,
     .initial = "",
     .parse = parse_line,
     .format = format_lines,
     .help = "A user's name and rules, as for ACL SETUSER; one line for each user."},
};
REGISTER_SETTINGS(settings)
