/* OpenSSL's state for one connection, with a memory BIO instead of a socket. One thread uses a
 * session at a time, and leaves its own OpenSSL error queue empty. */
#pragma once

#include <openssl/ssl.h>

#include "core/base/buffer.h"
#include "core/runtime/stream.h"

/* A session must not move in memory once it is open. A write by OpenSSL either succeeds in full or
 * fails permanently, so it is never partial or retried. */
struct tls_session {
    SSL *ssl;
    struct bytes input; /* what OpenSSL has yet to read */
    /* OpenSSL's output goes to `output` if that is set, and otherwise to the transport. */
    struct buffer *output;
    struct stream *transport;
    /* For an outgoing session, the space-separated names that the peer may have. Allocated by
     * OPENSSL_strdup. */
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

/* Creates the BIO method. Call it before the first session, from one thread at a time. Returns
 * false if memory runs out. */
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

/* Returns a static description of why the last call failed, and clears the error queue. */
const char *tls_session_take_failure(const struct tls_session *session);
