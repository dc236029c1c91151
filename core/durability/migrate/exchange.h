/* A connection to another server that MIGRATE opens for a waiting client, on that client's core.
 * Requests are sent in rounds, and each is answered with one line. The client is woken when a round
 * is answered or the connection fails. */
#pragma once

#include "core/engine/client/client.h"
#include "core/runtime/resolver.h"

struct exchange {
    struct client *client;
    struct lookup *lookup;
    struct stream *stream;
    uint16_t port;
    struct buffer requests, replies;
    size_t pending_count, taken_bytes;
    uint64_t timeout_ns, progress_ns;
    bool is_connected, has_failed;
};

enum exchange_status { EXCHANGE_IS_PENDING, EXCHANGE_IS_ANSWERED, EXCHANGE_HAS_FAILED };

/* Starts connecting. The exchange fails once it has made no progress for `timeout_ns`. Returns
 * false if memory has run out. */
MUST_CHECK bool exchange_open(struct exchange *exchange, struct client *client, struct bytes name,
                              uint16_t port, uint64_t timeout_ns);
void exchange_add(struct exchange *exchange, size_t argc, const struct bytes *argv);
/* Sends the requests that have been added. While the exchange is pending, `wake_ns` is set to the
 * time at which to poll again. */
enum exchange_status exchange_poll(struct exchange *exchange, uint64_t *wake_ns);
/* Returns the next reply without its line end, or an empty string if it has not arrived. */
struct bytes exchange_take_reply(struct exchange *exchange);
/* Closes the connection and frees the buffers. A zeroed exchange is also accepted. */
void exchange_close(struct exchange *exchange);
