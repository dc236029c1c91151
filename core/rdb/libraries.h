/* The function libraries as RDB records. Both need all shards locked. */
#pragma once

#include "core/script/functions.h"

void rdb_put_libraries(struct buffer *out);
/* `records` holds nothing else. On failure nothing has changed, and `error` is a reply's text. */
MUST_CHECK bool rdb_install_libraries(struct bytes records, enum functions_policy policy,
                                      struct buffer *error);
