/* One core's kernel sockets as streams, in an epoll set that the polling loop checks.
 *
 * Each loop iteration calls sockets_receive, lets the streams' users write, and calls
 * sockets_flush. Input is read into one arena, and output leaves in one system call per connection.
 * A request therefore costs one recv and one send, and an idle connection holds no buffer. Only the
 * core's own thread calls these functions. */
#pragma once

#include "core/runtime/stream.h"

struct sockets;

/* The callback for a descriptor in the epoll set, such as a listener. */
struct socket_watch {
    void (*on_event)(struct socket_watch *watch, uint32_t events);
};

MUST_CHECK struct sockets *sockets_create(void);
/* Closes every connection, and tells their handlers. */
void sockets_destroy(struct sockets *sockets);

/* Returns a descriptor that is readable when sockets_receive has work to do. */
int sockets_descriptor(const struct sockets *sockets);
/* Reports when `descriptor` is readable, until sockets_unwatch or until it is closed. */
MUST_CHECK bool sockets_watch(struct sockets *sockets, int descriptor, struct socket_watch *watch);
void sockets_unwatch(struct sockets *sockets, int descriptor);

/* Takes ownership of a connected, non-blocking socket. On failure it closes the socket and returns
 * NULL. */
struct stream *sockets_adopt(struct sockets *sockets, int descriptor);
struct stream *sockets_connect(struct sockets *sockets, struct endpoint peer,
                               const struct stream_handler *handler, void *user);
/* Sets the idle seconds before keepalive probes start on new connections; 0 disables them. */
void sockets_set_keepalive(struct sockets *sockets, uint32_t idle_s);

/* Calls the handlers of a bounded number of ready sockets, and returns that number. The bytes of
 * the previous call are no longer valid. */
unsigned sockets_receive(struct sockets *sockets, uint64_t now_ns);
/* Sends what has been written. True if that called a handler or left work for the next loop
 * iteration. */
bool sockets_flush(struct sockets *sockets);
/* Returns when sockets_receive must next run even if no socket is ready, or NEVER_NS. */
uint64_t sockets_next_deadline_ns(const struct sockets *sockets);
