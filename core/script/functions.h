/* The function libraries, for snapshots, replication and FUNCTION DUMP and RESTORE. A library is
 * just its source, which starts with "#!lua name=...".
 *
 * Listing and installing need all shards locked, or a server whose cores do not run yet. Neither
 * logs anything. */
#pragma once

#include "core/base/buffer.h"

size_t functions_library_count(void);
/* In order of loading. The source lasts until the locks go. */
void functions_each_source(void (*visit)(struct bytes source, void *context), void *context);

enum functions_policy {
    FUNCTIONS_APPEND,  /* a library of the same name is an error */
    FUNCTIONS_REPLACE, /* it is replaced */
    FUNCTIONS_FLUSH,   /* all present libraries go */
};

/* Compiles and installs all of the sources or none. On failure `error` holds the reply's text, such
 * as "ERR Library x already exists". With no sources, FUNCTIONS_FLUSH cannot fail. */
MUST_CHECK bool functions_install(const struct bytes *sources, size_t count,
                                  enum functions_policy policy, struct buffer *error);
