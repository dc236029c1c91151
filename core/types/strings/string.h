/* What the commands on strings, bitmaps and HyperLogLogs share. Each function that takes a call
 * replies with an error if it fails. */
#pragma once

#include "core/engine/command/call.h"

/* These two suit a CMD_LOCK_FREE handler too. An absent item is an empty string, and a null. */
struct bytes string_read(struct call *call, const struct item *item);
void string_reply(struct call *call, const struct item *item);
/* `part` lies within what string_read gave. */
void string_reply_part(struct call *call, const struct item *item, struct bytes part);

/* Replaces the value, and keeps the key's times. */
MUST_CHECK bool string_update(struct call *call, struct key *key, struct bytes value);

/* An edit of a string in place, for a key that is absent or holds one. */
struct string_edit {
    char *data; /* for the caller to change */
    size_t length;
    struct item *replacement;
};

/* Makes the string at least `length` bytes long, zero-filled. A large one is not copied, unless it
 * is being sent. Every edit that begins is committed, before the key is used again. */
MUST_CHECK bool string_edit_begin(struct call *call, struct key *key, size_t length,
                                  struct string_edit *edit);
MUST_CHECK bool string_edit_commit(struct call *call, struct key *key, struct string_edit *edit);
