/* The function libraries as RDB records. Both need all shards locked. */
#pragma once

#include "core/session/script/functions.h"

void rdb_put_libraries(struct buffer *out);
/* As functions_install. `records` holds nothing else. */
MUST_CHECK bool rdb_install_libraries(struct call *call, struct bytes records,
                                      enum functions_policy policy, struct buffer *error);
