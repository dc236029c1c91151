/* Keeps a closed client's unread output subject to maxmemory-clients.
 *
 * A transport delivers a closed stream's output by itself, where client eviction cannot reach it,
 * so other clients would be evicted for that memory. A stream with much output therefore passes to
 * an internal client that holds nothing else, and is closed only once most of it has been read. */
#pragma once

#include "core/engine/client/client.h"

/* Closes the stream of a client that is closing, now or later. The client must not use it again. */
void linger_close(const struct client *client);
/* Aborts this core's lingering streams. */
void linger_abort_all(void);
