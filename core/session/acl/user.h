/* One version of an ACL user. A single thread builds it, and it is immutable afterwards: ACL
 * SETUSER creates a new version. Readers hold a reference and only check whether the version has
 * been superseded, so cores share it without writing to it. Passwords are stored as hexadecimal
 * SHA-256 hashes. */
#pragma once

#include "core/session/acl/selector.h"

enum { ACL_HASH_DIGITS = 64 };

#define ACL_DEFAULT_NAME BYTES("default")

struct acl_user {
    bool is_superseded;
    bool is_unrestricted;
    bool is_enabled, takes_any_password, skips_sanitizing;
    size_t selector_count; /* the first is the root selector, written without parentheses */
    struct acl_selector *selectors;
    uint64_t identity; /* shared by all versions of a user, and never reused */
    struct acl_entries hashes;

    CACHE_ALIGNED uint64_t refcount;
    char name[];
};

/* The `acl-pubsub-default` setting: whether a new user or selector may use all channels. */
extern int64_t acl_default_all_channels;

/* Both constructors return a reference that the caller owns, or NULL with the cause in `error`. */

/* Applies the rules to a copy of `earlier`, or to a new user if that is NULL. Errors never show a
 * password. With `is_for_log` they quote no rule at all, since it could be part of a password. */
struct acl_user *acl_user_make(struct bytes name, const struct acl_user *earlier, size_t count,
                               const struct bytes *rules, bool is_for_log, struct buffer *error);
/* Makes a default user with only that password, or with none if it is empty. If `earlier` is NULL,
 * the user has all permissions. */
struct acl_user *acl_user_make_default(const struct acl_user *earlier, struct bytes password,
                                       struct buffer *error);

/* Take and drop a reference. Any thread may call these, and both accept NULL. */
struct acl_user *acl_user_hold(struct acl_user *user);
void acl_user_release(struct acl_user *user);

/* Checks a password in a time that does not depend on how much of it matches. A NULL user matches
 * nothing, but the password is still hashed so that the check takes as long. */
bool acl_user_has_password(const struct acl_user *user, struct bytes password);

/* Fills `flags` with the user's flags, spelled as rules and terminated by NULL. */
void acl_user_flags(const struct acl_user *user, const char *flags[static 4]);
/* Appends the user's name and the rules that would recreate the user. */
void acl_user_describe(struct buffer *out, const struct acl_user *user);
