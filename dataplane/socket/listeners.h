/* The kernel's listening sockets. Core 0 accepts, and deals the connections to all cores in turn,
 * through a pipe each. (SO_REUSEPORT would spread them too, but would also let a second server
 * take half of them without a word.) */
#pragma once

#include "core/base/buffer.h"
#include "dataplane/socket/sockets.h"

/* The main thread calls these before the cores start, and listeners_close after they stop. */
MUST_CHECK bool listeners_prepare(unsigned core_count, void (*accept)(struct stream *stream),
                                  struct buffer *error);
/* `addresses` is as in the `bind` setting. Each that is opened is logged. */
MUST_CHECK bool listeners_open(const char *addresses, uint16_t port, int backlog,
                               struct buffer *error);
void listeners_close(void);

/* On each core. */
MUST_CHECK bool listeners_attach(unsigned core, struct sockets *sockets);
