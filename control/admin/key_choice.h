/* What the `keys` requests share: which keys to look at, and names kept in bounded room. */
#pragma once

#include "control/admin/job.h"

enum { KEYS_LIMIT_MAX = 1000, KEPT_NAME_BYTES = 240 };

struct key_choice {
    struct buffer pattern; /* empty for all */
    int64_t db;            /* -1 for all */
    int64_t limit;         /* of the rows shown */
};

/* From "match", "db" and "limit". The caller frees the pattern, whatever the outcome. */
MUST_CHECK bool key_choice_read(struct key_choice *choice, const json_t *request,
                                struct buffer *error);
bool key_is_chosen(const struct key_choice *choice, unsigned db, struct bytes name);

struct kept_name {
    size_t length; /* of the whole name */
    char start[KEPT_NAME_BYTES];
};

void kept_name_set(struct kept_name *kept, struct bytes name);
/* Escaped, and with an ellipsis if it was cut. */
json_t *kept_name_value(const struct kept_name *kept);
