/* The function libraries, for snapshots, replication and FUNCTION DUMP and RESTORE. A library is
 * just its source, which starts with "#!lua name=...".
 *
 * Listing and installing need all shards locked, or a server whose cores do not run yet. Neither
 * logs anything by itself. */
#pragma once

#include "core/base/buffer.h"

struct call;

size_t functions_library_count(void);
/* In order of loading. The source lasts until the locks go. */
void functions_each_source(void (*visit)(struct bytes source, void *context), void *context);

enum functions_policy {
    FUNCTIONS_APPEND,  /* a library of the same name is an error */
    FUNCTIONS_REPLACE, /* it is replaced */
    FUNCTIONS_FLUSH,   /* all present libraries go */
};

/* Compiles and installs all of the sources or none. On failure `error` holds the reply's text, such
 * as "ERR Library x already exists".
 *
 * `call` is NULL for a snapshot. Otherwise this runs within its job, which has kept its arguments
 * (core/session/script/job.h), and may pause. */
MUST_CHECK bool functions_install(struct call *call, const struct bytes *sources, size_t count,
                                  enum functions_policy policy, struct buffer *error);
void functions_flush(void);

/* For a command that has changed the libraries: counts the change, and logs it as it came. */
void functions_note_change(struct call *call);
