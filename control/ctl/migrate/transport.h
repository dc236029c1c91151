/* A TCP or TLS connection to a Redis or Valkey server. hiredis connects, and OpenSSL adds TLS,
 * which Debian 12's hiredis lacks. Each function returns NULL, or the cause of its failure. */
#pragma once

#include <hiredis/hiredis.h>
#include <openssl/bio.h>

#include "core/base/bytes.h"

/* A server and how to log in to it. A text that is not given is "". */
struct server_address {
    const char *host;
    int port;
    const char *user, *password;
    bool uses_tls;
    const char *ca_file, *certificate_file, *key_file;
    const char *tls_name; /* the name that the certificate must have, if it is not `host` */
};

struct transport {
    redisContext *context;
    BIO *stream;
};

MUST_CHECK const char *transport_open(struct transport *transport,
                                      const struct server_address *address, int timeout_s);
void transport_close(struct transport *transport);
void transport_set_timeout(struct transport *transport, int timeout_s);

MUST_CHECK const char *transport_send(struct transport *transport, struct bytes data);
/* Waits for some bytes, and feeds them to `reader`. */
MUST_CHECK const char *transport_receive(struct transport *transport, redisReader *reader);
