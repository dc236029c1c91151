/* A connection to another server, on behalf of a waiting client and on its core. Requests go out in
 * rounds, and each is answered with one line. The client is woken when there is news. */
#pragma once

#include "core/engine/client/client.h"
#include "core/runtime/resolver.h"

struct exchange {
    struct client *client;
    struct lookup *lookup;
    struct stream *stream;
    uint16_t port;
    struct buffer requests, replies;
    size_t owed_count, taken_bytes;
    uint64_t patience_ns, progress_ns;
    bool is_connected, has_failed;
};

enum exchange_status { EXCHANGE_GOES_ON, EXCHANGE_IS_ANSWERED, EXCHANGE_HAS_FAILED };

/* `patience_ns` is how long it may make no progress. False if memory has run out. */
MUST_CHECK bool exchange_open(struct exchange *exchange, struct client *client, struct bytes name,
                              uint16_t port, uint64_t patience_ns);
void exchange_add(struct exchange *exchange, size_t argc, const struct bytes *argv);
/* Sends what has been added. While it goes on, `wake_ns` says when to ask again. */
enum exchange_status exchange_poll(struct exchange *exchange, uint64_t *wake_ns);
/* The next reply, without its line end; empty if it has not come. */
struct bytes exchange_take_reply(struct exchange *exchange);
/* Takes one that is all zero, too. */
void exchange_close(struct exchange *exchange);
