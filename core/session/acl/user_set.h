/* A set of users sorted by name, and its conversion to and from the text of an ACL file. The set
 * holds a reference to each user and is not thread-safe. A zeroed struct is an empty set. */
#pragma once

#include "core/session/acl/user.h"

struct acl_user_set {
    struct acl_user **users;
    size_t count, capacity;
};

struct acl_user *acl_user_set_find(const struct acl_user_set *set, struct bytes name);
/* Adds a reference to the user, replacing any user of that name. It fails only if the name is new
 * and memory runs out. */
MUST_CHECK bool acl_user_set_put(struct acl_user_set *set, struct acl_user *user);
void acl_user_set_remove(struct acl_user_set *set, struct bytes name);
MUST_CHECK bool acl_user_set_copy(struct acl_user_set *copy, const struct acl_user_set *set);
/* Releases the users. The set is then empty and can be reused. */
void acl_user_set_free(struct acl_user_set *set);

/* Adds the user declared by `words`: a name followed by rules. Errors are safe to log. */
MUST_CHECK bool acl_user_set_declare(struct acl_user_set *set, size_t count,
                                     const struct bytes *words, struct buffer *error);
/* Adds the users in the text of an ACL file. An error starts with `path` and the line number. As in
 * Redis, words end at whitespace and there is no quoting. */
MUST_CHECK bool acl_user_set_read(struct acl_user_set *set, struct bytes text, const char *path,
                                  struct buffer *error);
void acl_user_set_write(struct buffer *out, const struct acl_user_set *set);
