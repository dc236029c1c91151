/* What the `keys` requests share: the filter that selects keys, and fixed-size copies of key
 * names. */
#pragma once

#include "control/admin/job.h"

enum { KEYS_LIMIT_MAX = 1000, KEPT_NAME_BYTES = 240 };

struct key_choice {
    struct buffer pattern; /* empty to match all keys */
    int64_t db;            /* -1 for all databases */
    int64_t limit;         /* the maximum number of rows */
};

/* Reads the request's "match", "db" and "limit". The caller frees the pattern, even on failure. */
MUST_CHECK bool key_choice_read(struct key_choice *choice, const json_t *request,
                                struct buffer *error);
bool key_is_chosen(const struct key_choice *choice, unsigned db, struct bytes name);

struct kept_name {
    size_t length; /* of the name before truncation */
    char start[KEPT_NAME_BYTES];
};

void kept_name_set(struct kept_name *kept, struct bytes name);
/* Returns the name as an escaped JSON string, with an ellipsis if it was truncated. */
json_t *kept_name_value(const struct kept_name *kept);
