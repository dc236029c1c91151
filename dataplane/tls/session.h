/* OpenSSL's state for one connection, and the memory that stands in for its socket. One thread uses
 * it at a time, and leaves its own queue of OpenSSL's errors empty. */
#pragma once

#include <openssl/ssl.h>

#include "core/base/buffer.h"
#include "core/runtime/stream.h"

/* It must not move once it is open. A write by OpenSSL is taken whole or fails for good, so none is
 * ever partial or retried. */
struct tls_session {
    SSL *ssl;
    struct bytes input; /* what OpenSSL has yet to read */
    /* What it writes goes to the buffer while there is one, and else to the transport. */
    struct buffer *output;
    struct stream *transport;
    /* If it is outgoing: those that the peer may have, with spaces between. From OPENSSL_strdup. */
    char *peer_names;
    bool is_starved; /* its last read found no input */
};

enum tls_outcome {
    TLS_NEEDS_INPUT,
    TLS_IS_ESTABLISHED,
    TLS_PEER_IS_NOT_TRUSTED,
    TLS_PEER_HAS_NO_CERTIFICATE,
    TLS_LACKS_MEMORY,
    TLS_HAS_FAILED,
};

/* Before the first session, from one thread at a time. False if memory has run out. */
MUST_CHECK bool tls_sessions_prepare(void);

/* Takes the handshake as far as the input lets it; the first call opens the session. A refusal
 * sets `failure` to a static text. */
enum tls_outcome tls_session_handshake(struct tls_session *session, const char **failure);
void tls_session_free(struct tls_session *session);

static inline bool tls_session_is_outgoing(const struct tls_session *session)
{
    return session->peer_names;
}

static inline struct tls_session *tls_session_of(const SSL *ssl)
{
    return BIO_get_data(SSL_get_rbio(ssl));
}

/* After a call has failed: the static text of the cause. It empties the queue of errors. */
const char *tls_session_take_failure(const struct tls_session *session);
