/* The users in force. Any thread may call these.
 *
 * Those who change them take turns under the settings' lock, as `requirepass` is one of them. A
 * lock of this module's own is held for a moment by each change and each look-up. Requests look
 * nothing up: a client keeps its user until that version is superseded (access.c). */
#pragma once

#include "core/session/acl/user_set.h"

/* What follows from the default user, on a line that nothing else writes. */
extern struct acl_default {
    CACHE_ALIGNED bool is_restricted;
} acl_default;

/* The caller holds it. NULL if there is none. */
struct acl_user *acl_users_find(struct bytes name);
/* Also fails once the server has stopped: a late CONFIG REWRITE must not drop them. */
MUST_CHECK bool acl_users_copy(struct acl_user_set *copy);

/* Makes or changes a user, by all of the rules or none. `*narrows_channels` says whether its
 * subscribers need looking at. */
MUST_CHECK bool acl_users_set(struct bytes name, size_t count, const struct bytes *rules,
                              bool *narrows_channels, struct buffer *error);

/* The next two close the clients of the users that go; `caller`, which may be NULL, gets its reply
 * first. */
struct client;
/* None of the names is the default user's. Returns how many there were. */
size_t acl_users_delete(size_t count, const struct bytes *names, struct client *caller);
/* Puts the roster's users in place of all, and frees it, even if memory runs out. A default user
 * that it lacks, or leaves without a password, gets `requirepass`. */
MUST_CHECK bool acl_users_replace(struct acl_user_set *roster, struct client *caller,
                                  struct buffer *error);
/* Whether that version of the default user is just what `requirepass` alone gives. */
bool acl_users_default_is_implied(const struct acl_user *user);

/* When the server has stopped. */
void acl_users_free(void);
