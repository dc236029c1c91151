/* What the `keys` requests share: the filter that selects keys, and their names in JSON. */
#pragma once

#include "control/admin/job.h"
#include "core/base/kept_name.h"

enum { KEYS_LIMIT_MAX = 1000 };

struct key_choice {
    struct buffer pattern; /* empty to match all keys */
    int64_t db;            /* -1 for all databases */
    int64_t limit;         /* the maximum number of rows */
};

/* Reads the request's "match", "db" and "limit". The caller frees the pattern, even on failure. */
MUST_CHECK bool key_choice_read(struct key_choice *choice, const json_t *request,
                                struct buffer *error);
bool key_is_chosen(const struct key_choice *choice, unsigned db, struct bytes name);

/* Returns the name as an escaped JSON string, with an ellipsis if it was truncated. */
json_t *kept_name_value(const struct kept_name *kept);
