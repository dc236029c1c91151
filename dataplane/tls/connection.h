/* A TLS connection. It uses a transport's stream, and is itself the stream of a client or an
 * outgoing link.
 *
 * Written data waits as plaintext, large values by reference, until the flush at the end of the
 * loop iteration. A batch of replies therefore becomes one record, and a large value is encrypted
 * only as fast as the peer reads it. `queued_bytes` is that plaintext plus the transport's queue.
 *
 * Records are decrypted into the core's arena as they arrive. None is buffered, because the
 * transport applies the backpressure. An idle connection holds no buffer.
 *
 * A connection closed with plaintext still queued is no longer a client, and the transport cannot
 * finish it yet, so this module bounds its time and memory. */
#pragma once

#include <urcu/list.h>

#include "core/base/buffer_chain.h"
#include "core/runtime/timer.h"
#include "dataplane/tls/session.h"

struct tls_connection {
    struct stream stream;       /* its handler is NULL while it has no user */
    struct tls_session session; /* its transport is NULL once the connection ends */
    struct buffer_chain queue;
    struct cds_list_head in_due, in_closing;
    size_t closing_bytes;            /* bytes charged to the closing list */
    struct tls_handshake *handshake; /* set during the handshake; prevents freeing */
    struct timer timer;              /* the handshake timeout, or the close timeout */
    uint64_t empty_records_since_ns;
    uint32_t empty_record_count; /* records without data in this second */
    bool is_reading, is_closing, peer_has_ended;
};

/* Allocates a connection, whose transport the handshake then sets. Returns NULL if memory runs
 * out. */
MUST_CHECK struct tls_connection *tls_connection_new(void);
/* Takes over the transport after the handshake, and notifies the user or accepts a new client.
 * `rest` is the data that arrived after the handshake. */
void tls_connection_establish(struct tls_connection *connection, struct bytes rest);
/* Ends the connection and notifies any user. `release` closes or aborts the transport, and is NULL
 * if the transport is already gone. */
void tls_connection_end(struct tls_connection *connection,
                        void (*release)(struct stream *transport), const char *cause);
/* Schedules the connection for the next flush, which frees it if it has ended. */
void tls_connection_mark_due(struct tls_connection *connection);

/* These are defined in handshake.c. tls_handshake_abandon is for a connection that has ended; the
 * others implement tls.h. */
void tls_handshake_abandon(struct tls_connection *connection);
bool tls_handshakes_advance(void);
bool tls_handshakes_have_work(void);
void tls_handshakes_attach(void);
void tls_handshakes_detach(void);
