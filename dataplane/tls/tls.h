/* TLS, as a stream over any other stream. OpenSSL does the protocol, and sees only memory.
 *
 *     settings.c     the settings; a change is loaded apart from the cores, then put in force
 *     context.c      OpenSSL's contexts, made from the settings and the files that pem.c reads
 *     session.c      one connection's state in OpenSSL; peer.c has the checks that it adds
 *     handshake.c    a connection until it is established: its bounds and its timeout
 *     handshake_threads.c  the threads that do the handshakes' arithmetic, so that no core waits
 * for it connection.c   an established connection: records are sealed and opened on its own core
 *
 * A loop iteration of a core is: tls_receive, the transports receive, the streams' users write,
 * tls_flush, the transports send. */
#pragma once

#include "core/runtime/stream.h"

/* 0 for none. */
uint16_t tls_port(void);

/* Takes over a new connection, and gives client_accept its TLS stream once that is established. */
void tls_accept(struct stream *transport);

typedef struct stream *tls_connector(struct endpoint peer, const struct stream_handler *handler,
                                     void *user);
/* As host.connect. `on_connected` comes once the peer's certificate has been verified. */
struct stream *tls_connect(tls_connector *connect, struct endpoint peer,
                           const struct stream_handler *handler, void *user);

/* Goes on with the handshakes whose step is done, and returns whether there were any. The bytes
 * that the previous loop iteration received are no longer valid. */
bool tls_receive(void);
/* Encrypts what has been written. */
void tls_flush(void);
/* Whether one of those two has something to do. */
bool tls_has_work(void);
/* Whether handshakes wait for the calling core's CPU, so that it should not poll in vain. */
bool tls_wants_cpu(void);
/* Whether the handshakers have steps of the calling core's. */
bool tls_has_pending_steps(void);
/* Sleeps until they have mailed all of those back. It may return early. */
void tls_await_steps(uint64_t at_most_ns);
