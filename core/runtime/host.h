/* What the cache needs from the program around it. The core itself reads no clock, draws no
 * randomness and opens no socket, so a test can supply all three. */
#pragma once

#include "core/runtime/stream.h"

struct host {
    uint64_t (*monotonic_ns)(void);
    int64_t (*unix_us)(void);
    /* Unpredictable bytes. */
    void (*entropy)(void *out, size_t size);
    /* From any thread: ends that core's nap, or its next one. */
    void (*wake)(unsigned core);
    /* From any thread: asks the program to stop the cores and exit with success. */
    void (*shut_down)(void);
    /* Opens a stream from the calling core, through the transport that reaches the peer. NULL if
     * it cannot even be tried. */
    struct stream *(*connect)(struct endpoint peer, const struct stream_handler *handler,
                              void *user);
};

/* Valid from server_start on. */
extern struct host host;

/* Whether host.connect encrypts. The program sets this once `tls-replication` is in force. */
extern bool host_connects_with_tls;
