/* OpenSSL's state for one connection, and the memory that stands in for its socket. One thread uses
 * it at a time, and leaves its own queue of OpenSSL's errors empty. */
#pragma once

#include <openssl/ssl.h>

#include "core/base/buffer.h"
#include "core/server/stream.h"

/* It must not move once it is open. A write by OpenSSL is taken whole or fails for good, so none is
 * ever partial or retried. */
struct tls_session {
    SSL *ssl;
    struct bytes input; /* what OpenSSL has yet to read */
    /* What it writes goes to the buffer while there is one, and else to the transport. */
    struct buffer *output;
    struct stream *transport;
    bool is_starved; /* its last read found no input */
};

MUST_CHECK bool tls_session_open(struct tls_session *session, bool is_outgoing);

/* After a call has failed: the static text of the cause. It empties the queue of errors. */
const char *tls_session_take_failure(const struct tls_session *session);
