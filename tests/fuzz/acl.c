/* An ACL file. Whatever loads can be saved, and loads again as the same users with the same rights.
 * Its lines are also given as rules that hold spaces, which only ACL SETUSER can take. */
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/session/acl/user_set.h"
#include "core/session/acl/verdict.h"

enum { RULES_MAX = 64 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool holds)
{
    if (!holds)
        abort();
}

static void compare_rights(const struct acl_user *user, const struct acl_user *twin)
{
    const struct bytes argv[] = {BYTES("name"), BYTES("1"), BYTES("1"), BYTES("key:1"), BYTES("")};
    const struct command *command;
    for (size_t id = 0; (command = command_at(id)); id++) {
        size_t argc = command->arity > 0 ? (size_t)command->arity : ARRAY_COUNT(argv);
        if (argc <= ARRAY_COUNT(argv) && command_is_runnable(command, argc))
            require(acl_check_request(user, 0, command, argc, argv).denial ==
                    acl_check_request(twin, 0, command, argc, argv).denial);
    }
}

static void check_round_trip(const struct acl_user_set *set)
{
    struct acl_user_set loaded = {0};
    struct buffer saved = {0}, saved_again = {0}, error = {0};
    acl_user_set_write(&saved, set);
    require(acl_user_set_read(&loaded, buffer_bytes(&saved), "saved", &error));
    acl_user_set_write(&saved_again, &loaded);
    require(bytes_equal(buffer_bytes(&saved), buffer_bytes(&saved_again)));
    for (size_t i = 0; i < set->count; i++)
        compare_rights(set->users[i], loaded.users[i]);
    acl_user_set_free(&loaded);
    buffer_free(&saved);
    buffer_free(&saved_again);
}

static size_t split_lines(struct bytes text, struct bytes lines[static RULES_MAX])
{
    size_t count = 1;
    lines[0] = (struct bytes){text.data};
    for (const char *at = text.data; at < text.data + text.length; at++) {
        if (*at == '\n' && count < RULES_MAX)
            lines[count++] = (struct bytes){at + 1};
        else
            lines[count - 1].length++;
    }
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes text = {(const char *)data, size}, lines[RULES_MAX];
    struct acl_user_set set = {0};
    struct buffer error = {0};
    int64_t used_bytes = memory_used(MEMORY_BUFFERS);
    require(acl_user_set_read(&set, text, "file", &error) == !error.length);
    size_t count = split_lines(text, lines);
    struct acl_user *user = acl_user_make(lines[0], set.count ? set.users[0] : NULL, count - 1,
                                          lines + 1, false, &error);
    require(!user || acl_user_set_put(&set, user));
    check_round_trip(&set);
    acl_user_release(user);
    acl_user_set_free(&set);
    buffer_free(&error);
    require(memory_used(MEMORY_BUFFERS) == used_bytes);
    return 0;
}
