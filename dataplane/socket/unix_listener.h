/* `unixsocket`: a Unix socket for clients on this machine. */
#pragma once

#include "core/base/buffer.h"

bool unix_listener_is_wanted(void);
/* Returns a listening, non-blocking socket, or -1. */
MUST_CHECK int unix_listener_open(struct buffer *error);
/* Removes the socket's file, if one was made. */
void unix_listener_remove(void);
