/* Checks on a peer's certificate, in addition to its chain to a trusted CA. */
#pragma once

#include <openssl/ssl.h>

#include "dataplane/tls/session.h"

/* Makes outgoing connections require one of the session's `peer_names` in the certificate. */
void tls_peer_require_name(SSL_CTX *context);
/* Sends the first of `peer_names` that is a full host name as SNI. Returns false if memory runs
 * out. */
MUST_CHECK bool tls_peer_announce_name(const struct tls_session *session);

/* Prevents a client from resuming with a session ticket after its certificate has expired. */
void tls_peer_limit_tickets(SSL_CTX *context);
