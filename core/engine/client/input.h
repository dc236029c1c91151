/* A client's input, and flow control.
 *
 * Bytes that arrive at an empty input are borrowed from the packet, and parsed there. Whatever is
 * left at the end of the turn, or arrives behind it, moves to the client's backlog on the heap. */
#pragma once

#include "core/engine/client/client.h"

/* A reply up to this is sent however much the clients hold. */
#define SMALL_REPLY_BYTES_MAX ((size_t)MIB)

extern const struct stream_handler input_handler;

/* The longest argument, and so the longest string. */
size_t input_bulk_max(void);

/* Whether all clients together hold more than maxmemory-clients. */
bool client_memory_is_over_limit(void);

/* The longest that a reply's own text may get, which is within maxmemory-clients. */
size_t input_reply_max(void);
/* Whether so long a reply may be queued for the client just now. */
bool input_has_room_for_reply(const struct client *client, size_t bytes);

/* Whether the client has more unsent output than it may, counting `pending` more bytes. It is then
 * stalled until that drains. */
bool input_stall_for_output(struct client *client, size_t pending);

/* After the client has been served: frees an empty backlog, and holds back or admits its peer. */
void input_settle(struct client *client);

/* At the end of the turn: copies what is still borrowed. */
void input_return_borrowed(void);
