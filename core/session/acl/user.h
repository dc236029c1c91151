/* One version of a user. It is built by one thread, and from then on never changes: ACL SETUSER
 * makes a new version. Whoever uses one holds it, and asks only whether it has been superseded, so
 * the cores share it and write nothing. Passwords are kept as their SHA-256, in hexadecimal. */
#pragma once

#include "core/session/acl/selector.h"

enum { ACL_HASH_DIGITS = 64 };

#define ACL_DEFAULT_NAME BYTES("default")

struct acl_user {
    bool is_superseded;
    bool is_unrestricted;
    bool is_enabled, takes_any_password, skips_sanitizing;
    size_t selector_count; /* the first is the one without parentheses */
    struct acl_selector *selectors;
    uint64_t identity; /* the same in all its versions, and never used again */
    struct acl_entries hashes;

    CACHE_ALIGNED uint64_t refcount;
    char name[];
};

/* Whether a new user or selector has all channels. It is the `acl-pubsub-default` setting. */
extern int64_t acl_channels_start_open;

/* These return a user that the caller holds; or NULL, and the cause in `error`. */

/* `earlier` with the rules applied, or a new user if that is NULL. Errors show no password; with
 * `is_for_log`, nor any word that could be a stray part of one. */
struct acl_user *acl_user_make(struct bytes name, const struct acl_user *earlier, size_t count,
                               const struct bytes *rules, bool is_for_log, struct buffer *error);
/* With just that password, or none if it is empty. If `earlier` is NULL, it may do everything. */
struct acl_user *acl_user_make_default(const struct acl_user *earlier, struct bytes password,
                                       struct buffer *error);

/* From any thread. Both take NULL. */
struct acl_user *acl_user_hold(struct acl_user *user);
void acl_user_release(struct acl_user *user);

/* Takes NULL, and then as long. The time does not depend on how near the password is. */
bool acl_user_has_password(const struct acl_user *user, struct bytes password);

/* Its flags, as rules; ends with NULL. */
void acl_user_flags(const struct acl_user *user, const char *flags[static 4]);
/* Adds its name, and the rules that would make it anew. */
void acl_user_describe(struct buffer *out, const struct acl_user *user);
