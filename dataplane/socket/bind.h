/* Opens a TCP port on each address of the `bind` setting. */
#pragma once

#include "core/base/buffer.h"

struct binding {
    uint16_t port;
    int backlog;
    const char *purpose; /* ends the log's line, "Listening on ADDRESS:PORT ..." */
    /* Takes over a listening, non-blocking socket, or returns false. */
    bool (*take)(int descriptor);
};

/* Checks the syntax of a `bind` value without resolving names. Returns NULL or an error message. */
const char *bind_check(struct bytes addresses);
MUST_CHECK bool bind_all(const char *addresses, const struct binding *binding,
                         struct buffer *error);
