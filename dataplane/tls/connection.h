/* A TLS connection: the user of a transport's stream, and itself the stream of a client or link.
 *
 * What its user writes waits as plain text, large values by reference, until the loop iteration's
 * flush. So a batch of replies or pushes becomes one record, and a large value is encrypted only as
 * fast as the peer takes it. `queued_bytes` counts that text and the transport's queue together.
 *
 * Records are decrypted as they arrive, into the core's arena, and none is held back: to stop
 * reading is the transport's business. An idle connection holds no buffer.
 *
 * One that is closed with text still to encrypt is no longer a client, and not yet the transport's
 * to finish. So its time and memory are bounded here. */
#pragma once

#include <urcu/list.h>

#include "core/base/buffer_chain.h"
#include "core/runtime/timer.h"
#include "dataplane/tls/session.h"

struct tls_connection {
    struct stream stream;       /* whose handler is NULL while it has no user */
    struct tls_session session; /* whose transport is NULL once the connection is over */
    struct buffer_chain queue;
    struct cds_list_head in_due, in_closing;
    size_t closing_bytes;            /* what it counts for there */
    struct tls_handshake *handshake; /* until it is established; it is not freed before */
    struct timer timer;              /* of the handshake, and of a close */
    uint64_t empty_records_since_ns;
    uint32_t empty_record_count; /* of records without data */
    bool is_reading, is_closing, peer_has_ended;
};

/* The handshake sets the transport and its handler. NULL if memory has run out. */
MUST_CHECK struct tls_connection *tls_connection_new(void);
/* Takes the transport over from the handshake, and tells or finds a user. `rest` is what has
 * arrived behind the handshake. */
void tls_connection_establish(struct tls_connection *connection, struct bytes rest);
/* Lets go of the transport, in that way unless it is gone (NULL), and tells any user. */
void tls_connection_end(struct tls_connection *connection,
                        void (*release)(struct stream *transport), const char *cause);
/* Has the next flush look at it, and free it if it is over. */
void tls_connection_mark_due(struct tls_connection *connection);

/* handshake.c. The first is for a connection that is over; the others serve tls.h. */
void tls_handshake_abandon(struct tls_connection *connection);
bool tls_handshakes_advance(void);
bool tls_handshakes_have_work(void);
void tls_handshakes_attach(void);
void tls_handshakes_detach(void);
