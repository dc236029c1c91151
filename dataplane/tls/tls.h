/* TLS, as a stream over any other stream. OpenSSL does the protocol, and sees only memory.
 *
 *   settings.c           the settings; a change is loaded off the cores, then activated
 *   context.c            OpenSSL's contexts, built from the settings and the files that pem.c reads
 *   session.c            one connection's state in OpenSSL; peer.c has the checks that it adds
 *   handshake.c          a connection until it is established: its bounds and its timeout
 *   handshake_threads.c  the threads that run handshake steps, so that no core blocks on one
 *   connection.c         an established connection: its core encrypts and decrypts records
 *
 * In each loop iteration a core calls tls_receive, receives on its transports, lets the streams'
 * users write, calls tls_flush, and sends on its transports. */
#pragma once

#include "core/runtime/stream.h"

/* Returns the tls-port setting, which is 0 if there is no TLS port. */
uint16_t tls_port(void);

/* Takes over a new connection, and gives client_accept its TLS stream once that is established. */
void tls_accept(struct stream *transport);

typedef struct stream *tls_connector(struct endpoint peer, const struct stream_handler *handler,
                                     void *user);
/* Opens an outgoing TLS connection as host.connect does. `on_connected` is called once the peer's
 * certificate has been verified. */
struct stream *tls_connect(tls_connector *connect, struct endpoint peer,
                           const struct stream_handler *handler, void *user);

/* Continues the handshakes whose step has finished, and returns whether there were any. Bytes
 * received in the previous loop iteration become invalid. */
bool tls_receive(void);
/* Encrypts what has been written. */
void tls_flush(void);
/* Returns whether tls_receive or tls_flush has work to do. */
bool tls_has_work(void);
/* Returns whether handshake threads need the calling core's CPU, so that it should not
 * busy-poll. */
bool tls_wants_cpu(void);
/* Returns whether the calling core has submitted steps that are not finished. */
bool tls_has_pending_steps(void);
/* Sleeps until all of the calling core's steps are finished. It may return early. */
void tls_await_steps(uint64_t at_most_ns);
