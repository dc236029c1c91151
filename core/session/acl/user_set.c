#include "core/session/acl/user_set.h"

#include <ctype.h>

#include "core/base/memory.h"

/* Returns the index of the user with that name, or the index at which to insert it. */
static size_t index_of(const struct acl_user_set *set, struct bytes name)
{
    size_t low = 0, high = set->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (bytes_compare(bytes_of(set->users[middle]->name), name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct acl_user *acl_user_set_find(const struct acl_user_set *set, struct bytes name)
{
    size_t at = index_of(set, name);
    return at < set->count && bytes_equal(bytes_of(set->users[at]->name), name) ? set->users[at]
                                                                                : NULL;
}

static bool make_room(struct acl_user_set *set, size_t count)
{
    if (count <= set->capacity)
        return true;
    struct acl_user **users =
        memory_realloc(MEMORY_BUFFERS, set->users, 2 * count * sizeof(struct acl_user *));
    if (users)
        *set = (struct acl_user_set){.users = users, .count = set->count, .capacity = 2 * count};
    return users;
}

bool acl_user_set_put(struct acl_user_set *set, struct acl_user *user)
{
    struct acl_user *earlier = acl_user_set_find(set, bytes_of(user->name));
    size_t at = index_of(set, bytes_of(user->name));
    if (!earlier) {
        if (!make_room(set, set->count + 1))
            return false;
        memmove(set->users + at + 1, set->users + at,
                (set->count++ - at) * sizeof(struct acl_user *));
    }
    set->users[at] = acl_user_hold(user);
    acl_user_release(earlier);
    return true;
}

void acl_user_set_remove(struct acl_user_set *set, struct bytes name)
{
    struct acl_user *user = acl_user_set_find(set, name);
    size_t at = index_of(set, name);
    if (user)
        memmove(set->users + at, set->users + at + 1,
                (--set->count - at) * sizeof(struct acl_user *));
    acl_user_release(user);
}

bool acl_user_set_copy(struct acl_user_set *copy, const struct acl_user_set *set)
{
    *copy = (struct acl_user_set){0};
    if (!make_room(copy, set->count))
        return false;
    for (; copy->count < set->count; copy->count++)
        copy->users[copy->count] = acl_user_hold(set->users[copy->count]);
    return true;
}

void acl_user_set_free(struct acl_user_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        acl_user_release(set->users[i]);
    memory_free(MEMORY_BUFFERS, set->users);
    *set = (struct acl_user_set){0};
}

static bool fail(struct buffer *error, const char *fault)
{
    buffer_append(error, bytes_of(fault));
    return false;
}

bool acl_user_set_declare(struct acl_user_set *set, size_t count, const struct bytes *words,
                          struct buffer *error)
{
    if (acl_user_set_find(set, words[0])) {
        buffer_printf(error, "Duplicate user '");
        buffer_append_escaped(error, words[0]);
        return fail(error, "' found");
    }
    struct acl_user *user = acl_user_make(words[0], NULL, count - 1, words + 1, true, error);
    bool is_added = user && (acl_user_set_put(set, user) || fail(error, ACL_MEMORY_ERROR));
    acl_user_release(user);
    return is_added;
}

/* Splits the line, appending a `struct bytes` to `words` for each word. A comment starts at a first
 * word that begins with #, or at a lone # after the user name. Anywhere else, # marks a password
 * hash. */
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

static bool read_line(struct acl_user_set *set, struct bytes line, struct buffer *room,
                      struct buffer *error)
{
    if (memchr(line.data, '\0', line.length))
        return fail(error, "this is not plain text; save the file as UTF-8");
    split(line, room);
    const struct bytes *words = (const void *)room->data;
    size_t count = room->length / sizeof *words;
    if (room->failed)
        return fail(error, ACL_MEMORY_ERROR);
    if (count && (count < 2 || !bytes_is(words[0], "user")))
        return fail(error, "a line must start with the word user and a name");
    return !count || acl_user_set_declare(set, count - 1, words + 1, error);
}

bool acl_user_set_read(struct acl_user_set *set, struct bytes text, const char *path,
                       struct buffer *error)
{
    struct buffer words = {0}, cause = {0};
    bool is_read = true;
    for (size_t at = 0, number = 1; is_read && at < text.length; number++) {
        struct bytes line = {text.data + at};
        while (at < text.length && text.data[at] != '\n' && text.data[at] != '\r')
            at++, line.length++;
        at += at + 1 < text.length && memcmp(text.data + at, "\r\n", 2) == 0 ? 2 : 1;
        if (!(is_read = read_line(set, line, &words, &cause)))
            buffer_printf(error, "%s:%zu: %s", path, number, buffer_string(&cause));
    }
    buffer_free(&words);
    buffer_free(&cause);
    return is_read;
}

void acl_user_set_write(struct buffer *out, const struct acl_user_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        buffer_append(out, BYTES("user "));
        acl_user_describe(out, set->users[i]);
        buffer_append(out, BYTES("\n"));
    }
}
