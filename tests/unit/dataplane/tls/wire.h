/* TLS on the rig's one core, against an OpenSSL of the test's own. Handshakes run in the test's
 * thread, so that their allocations can be made to fail too. */
#pragma once

#include <openssl/ssl.h>

#include "tests/unit/core/rig.h"

#define WIRE_TEST(name) cmocka_unit_test_setup_teardown(name, wire_start, rig_stop)
/* Both ends show the same certificate, which is its own authority. */
#define CERTIFIED_NAME "node.test"
enum { CERTIFICATE_LIFE_S = 400 };

struct wire {
    struct peer transport;
    SSL *ssl;
    struct buffer heard; /* decrypted */
};

int wire_start(void **state);
/* Moves the clock that OpenSSL reads. */
void wire_pass_s(time_t length_s);

/* The test is the client, and offers `session` if there is one. */
void wire_accept(struct wire *wire, int version, SSL_SESSION *session);
/* The test is the server that the next tls_connect(wire_connector, ...) reaches. */
void wire_listen(struct wire *wire);
struct stream *wire_connector(struct endpoint peer, const struct stream_handler *handler,
                              void *user);

/* Carries bytes both ways until neither end has more. */
void wire_settle(struct wire *wire);
/* Sends the text if the handshake has succeeded, and settles. */
void wire_say(struct wire *wire, const char *text);
void wire_close(struct wire *wire);
