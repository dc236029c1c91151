/* The kernel's listening sockets. Core 0 accepts connections and distributes them round-robin,
 * through one pipe per core. SO_REUSEPORT would distribute them too, but would let a second server
 * silently take half of them. */
#pragma once

#include "core/base/buffer.h"
#include "dataplane/socket/sockets.h"

/* The main thread calls these before the cores start, and listeners_close after they stop. */
MUST_CHECK bool listeners_prepare(unsigned core_count, void (*accept)(struct stream *stream),
                                  struct buffer *error);
/* Listens on, and logs, each of `addresses`, which has the syntax of the `bind` setting. */
MUST_CHECK bool listeners_open(const char *addresses, uint16_t port, int backlog,
                               struct buffer *error);
void listeners_close(void);

/* Adds a core's pipe, or on core 0 the listeners, to its epoll set. Each core calls this itself. */
MUST_CHECK bool listeners_attach(unsigned core, struct sockets *sockets);
