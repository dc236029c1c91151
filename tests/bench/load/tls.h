/* TLS for the load tool's blocking sockets. It measures servers, and so trusts any certificate. */
#pragma once

#include <openssl/ssl.h>

/* Does a full handshake. */
SSL *tls_open(int socket);
/* Reads one record. 0 if that held no data, as a session's ticket does. */
size_t tls_read(SSL *tls, char *out, size_t room);
