/* What is asked of a peer's certificate, besides a chain to one of the authorities. */
#pragma once

#include <openssl/ssl.h>

#include "dataplane/tls/session.h"

/* For outgoing connections: it must have one of the session's `peer_names`. */
void tls_peer_require_name(SSL_CTX *context);
/* Sends the first of those that is a whole host name, as SNI. False if memory has run out. */
MUST_CHECK bool tls_peer_announce_name(const struct tls_session *session);

/* For clients: no ticket outlasts it. */
void tls_peer_limit_tickets(SSL_CTX *context);
