/* Settings that take effect together, and only after slow work that can fail, such as reading
 * certificates. Whoever changes any of them while the server runs does this:
 *
 *     change = staged_new();
 *     until staged_poll(change, ...) no longer says STAGED_PENDING: come back in STAGED_POLL_NS
 *     if it is ready: settings_lock(); setting_set for each; staged_commit(change); unlock
 *     staged_end(change);
 *
 * The slow work runs on a thread of its own, for one change at a time. */
#pragma once

#include "core/runtime/settings/setting.h"

enum { STAGED_POLL_NS = 1000000 };

/* The variables of a group's settings may hold trial values, so only `copy` may read them. */
struct staged_group {
    const struct setting *settings;
    size_t count;
    /* Copies the values, under the settings lock. Returns NULL if memory has run out. */
    void *(*copy)(void);
    bool (*load)(void *copy, struct buffer *error);
    void (*commit)(void *copy);
    void (*release)(void *copy);
};

/* Registers the only group. Its first values are loaded when the server starts, and the start fails
 * if they cannot be. */
void staged_register(const struct staged_group *group);
bool staged_covers(const struct setting *setting);

/* Loads the current values to check them, without committing them. */
MUST_CHECK bool staged_check(struct buffer *error);

enum staged_status { STAGED_PENDING, STAGED_IS_READY, STAGED_HAS_FAILED };

struct staged_change;

MUST_CHECK struct staged_change *staged_new(void);
/* `words` alternates names and values, and must be the same at each call. Settings outside the
 * group are skipped. A failure sets `error`, and sets `failed_at` to the index of a name. */
enum staged_status staged_poll(struct staged_change *change, size_t word_count,
                               const struct bytes *words, struct buffer *error, size_t *failed_at);
void staged_commit(struct staged_change *change);
/* Releases the change, whether or not it has finished. */
void staged_end(struct staged_change *change);
