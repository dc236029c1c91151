/* Saves and loads the function libraries as RDB records. Both functions need all shards to be
 * locked. */
#pragma once

#include "core/session/script/functions.h"

void rdb_put_libraries(struct buffer *out);
/* Installs the libraries as functions_install does. `records` must hold only function records. */
MUST_CHECK bool rdb_install_libraries(struct call *call, struct bytes records,
                                      enum functions_policy policy, struct buffer *error);
