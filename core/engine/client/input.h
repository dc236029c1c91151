/* Input buffering and flow control for clients.
 *
 * Bytes that arrive while a client's input is empty are borrowed from the packet and parsed in
 * place. Whatever is left at the end of the loop iteration, or arrives behind it, is copied to the
 * client's backlog on the heap. */
#pragma once

#include "core/engine/client/client.h"

/* A reply up to this size is sent even while the clients exceed maxmemory-clients. */
#define SMALL_REPLY_BYTES_MAX ((size_t)MIB)

extern const struct stream_handler input_handler;

/* Returns proto-max-bulk-len, the maximum length of an argument and therefore of a string. */
size_t input_bulk_max(void);

/* Whether all clients together hold more than maxmemory-clients. */
bool client_memory_is_over_limit(void);

/* Returns the maximum length of a reply's text, which follows maxmemory-clients. */
size_t input_reply_max(void);
/* Whether a reply of this size may be queued for the client now. */
bool input_has_room_for_reply(const struct client *client, size_t bytes);

/* Returns true if the client's unsent output, plus `pending` bytes, is over its limit. The client
 * is then stalled until the output drains. */
bool input_stall_for_output(struct client *client, size_t pending);

/* Call this after serving the client. It frees an empty backlog, and pauses or resumes reading. */
void input_settle(struct client *client);

/* Copies input that is still borrowed to the backlog. Call it at the end of the loop iteration. */
void input_return_borrowed(void);
