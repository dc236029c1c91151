/* The services that the cache needs from the program around it. The code in core/ reads no clock,
 * draws no randomness and opens no socket itself, so a test can supply all three. */
#pragma once

#include "core/runtime/stream.h"

struct host {
    uint64_t (*monotonic_ns)(void);
    int64_t (*unix_us)(void);
    /* Fills `out` with unpredictable bytes. */
    void (*entropy)(void *out, size_t size);
    /* Ends the core's current or next idle sleep. Any thread may call it. */
    void (*wake)(unsigned core);
    /* Asks the program to stop the cores and exit with success. Any thread may call it. */
    void (*shut_down)(void);
    /* Opens a stream from the calling core, through the transport that reaches the peer. Returns
     * NULL if the attempt cannot even begin. */
    struct stream *(*connect)(struct endpoint peer, const struct stream_handler *handler,
                              void *user);
};

/* This is valid once server_start has been called. */
extern struct host host;

/* Whether host.connect encrypts. The program sets this once `tls-replication` is in force. */
extern bool host_connects_with_tls;
