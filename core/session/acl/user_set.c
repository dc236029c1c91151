#include "core/session/acl/user_set.h"

#include <ctype.h>

#include "core/base/memory.h"

/* Where the name is, or belongs. */
static size_t place_of(const struct acl_user_set *roster, struct bytes name)
{
    size_t low = 0, high = roster->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (bytes_compare(bytes_of(roster->users[middle]->name), name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct acl_user *acl_user_set_find(const struct acl_user_set *roster, struct bytes name)
{
    size_t at = place_of(roster, name);
    return at < roster->count && bytes_equal(bytes_of(roster->users[at]->name), name)
               ? roster->users[at]
               : NULL;
}

static bool make_room(struct acl_user_set *roster, size_t count)
{
    if (count <= roster->capacity)
        return true;
    struct acl_user **users =
        memory_realloc(MEMORY_BUFFERS, roster->users, 2 * count * sizeof(struct acl_user *));
    if (users)
        *roster =
            (struct acl_user_set){.users = users, .count = roster->count, .capacity = 2 * count};
    return users;
}

bool acl_user_set_put(struct acl_user_set *roster, struct acl_user *user)
{
    struct acl_user *earlier = acl_user_set_find(roster, bytes_of(user->name));
    size_t at = place_of(roster, bytes_of(user->name));
    if (!earlier) {
        if (!make_room(roster, roster->count + 1))
            return false;
        memmove(roster->users + at + 1, roster->users + at,
                (roster->count++ - at) * sizeof(struct acl_user *));
    }
    roster->users[at] = acl_user_hold(user);
    acl_user_release(earlier);
    return true;
}

void acl_user_set_remove(struct acl_user_set *roster, struct bytes name)
{
    struct acl_user *user = acl_user_set_find(roster, name);
    size_t at = place_of(roster, name);
    if (user)
        memmove(roster->users + at, roster->users + at + 1,
                (--roster->count - at) * sizeof(struct acl_user *));
    acl_user_release(user);
}

bool acl_user_set_copy(struct acl_user_set *copy, const struct acl_user_set *roster)
{
    *copy = (struct acl_user_set){0};
    if (!make_room(copy, roster->count))
        return false;
    for (; copy->count < roster->count; copy->count++)
        copy->users[copy->count] = acl_user_hold(roster->users[copy->count]);
    return true;
}

void acl_user_set_free(struct acl_user_set *roster)
{
    for (size_t i = 0; i < roster->count; i++)
        acl_user_release(roster->users[i]);
    memory_free(MEMORY_BUFFERS, roster->users);
    *roster = (struct acl_user_set){0};
}

static bool fail(struct buffer *error, const char *fault)
{
    buffer_append(error, bytes_of(fault));
    return false;
}

bool acl_user_set_declare(struct acl_user_set *roster, size_t count, const struct bytes *words,
                          struct buffer *error)
{
    if (acl_user_set_find(roster, words[0])) {
        buffer_printf(error, "Duplicate user '");
        buffer_append_escaped(error, words[0]);
        return fail(error, "' found");
    }
    struct acl_user *user = acl_user_make(words[0], NULL, count - 1, words + 1, true, error);
    bool is_added = user && (acl_user_set_put(roster, user) || fail(error, ACL_MEMORY_FAULT));
    acl_user_release(user);
    return is_added;
}

/* Fills `words` with a `struct bytes` for each. A first word that starts with # begins a comment,
 * and so does a # by itself after the name: elsewhere that sign marks a hash. */
static void split(struct bytes line, struct buffer *words)
{
    struct bytes order_mark = BYTES("\xef\xbb\xbf");
    const char *at = line.data, *end = at + line.length;
    if (bytes_start_with(line, order_mark))
        at += order_mark.length;
    for (words->length = 0; at < end; at++) {
        struct bytes word = {at};
        for (; at < end && !isspace((unsigned char)*at); at++)
            word.length++;
        if (word.length && word.data[0] == '#' &&
            (!words->length || (word.length == 1 && words->length > sizeof word)))
            return;
        if (word.length)
            buffer_append(words, (struct bytes){(const char *)&word, sizeof word});
    }
}

static bool read_line(struct acl_user_set *roster, struct bytes line, struct buffer *room,
                      struct buffer *error)
{
    if (memchr(line.data, '\0', line.length))
        return fail(error, "this is not plain text; save the file as UTF-8");
    split(line, room);
    const struct bytes *words = (const void *)room->data;
    size_t count = room->length / sizeof *words;
    if (room->failed)
        return fail(error, ACL_MEMORY_FAULT);
    if (count && (count < 2 || !bytes_is(words[0], "user")))
        return fail(error, "a line must start with the word user and a name");
    return !count || acl_user_set_declare(roster, count - 1, words + 1, error);
}

bool acl_user_set_read(struct acl_user_set *roster, struct bytes text, const char *path,
                       struct buffer *error)
{
    struct buffer words = {0}, cause = {0};
    bool is_read = true;
    for (size_t at = 0, number = 1; is_read && at < text.length; number++) {
        struct bytes line = {text.data + at};
        while (at < text.length && text.data[at] != '\n' && text.data[at] != '\r')
            at++, line.length++;
        at += at + 1 < text.length && memcmp(text.data + at, "\r\n", 2) == 0 ? 2 : 1;
        if (!(is_read = read_line(roster, line, &words, &cause)))
            buffer_printf(error, "%s:%zu: %s", path, number, buffer_string(&cause));
    }
    buffer_free(&words);
    buffer_free(&cause);
    return is_read;
}

void acl_user_set_write(struct buffer *out, const struct acl_user_set *roster)
{
    for (size_t i = 0; i < roster->count; i++) {
        buffer_append(out, BYTES("user "));
        acl_user_describe(out, roster->users[i]);
        buffer_append(out, BYTES("\n"));
    }
}
