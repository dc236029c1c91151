/* A set of users in order of name, and the text of an ACL file. A roster holds its users, and is
 * for one thread at a time. All zero is an empty one. */
#pragma once

#include "core/session/acl/user.h"

struct acl_user_set {
    struct acl_user **users;
    size_t count, capacity;
};

struct acl_user *acl_user_set_find(const struct acl_user_set *roster, struct bytes name);
/* Holds the user, in place of any of that name. Only a new name can fail, for lack of memory. */
MUST_CHECK bool acl_user_set_put(struct acl_user_set *roster, struct acl_user *user);
void acl_user_set_remove(struct acl_user_set *roster, struct bytes name);
MUST_CHECK bool acl_user_set_copy(struct acl_user_set *copy, const struct acl_user_set *roster);
/* Leaves it empty and usable. */
void acl_user_set_free(struct acl_user_set *roster);

/* Adds the user that the words declare: a name, and then rules. Errors are fit for the log. */
MUST_CHECK bool acl_user_set_declare(struct acl_user_set *roster, size_t count,
                                     const struct bytes *words, struct buffer *error);
/* Adds the users of an ACL file; an error starts with `path` and the line. As in Redis, words end
 * at spaces and there is no quoting. */
MUST_CHECK bool acl_user_set_read(struct acl_user_set *roster, struct bytes text, const char *path,
                                  struct buffer *error);
void acl_user_set_write(struct buffer *out, const struct acl_user_set *roster);
