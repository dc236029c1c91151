/* A connected kernel socket as a stream, and the state that it shares with sockets.c.
 *
 * The stream's operations only record what is wanted. A connection that has changed joins a list,
 * and sockets_flush makes its system calls. */
#pragma once

#include <urcu/list.h>

#include "dataplane/socket/sockets.h"

enum { SOCKETS_ARENA_BYTES = MIB };

struct kernel_stream;

struct sockets {
    int epoll;
    uint32_t keepalive_s;
    uint64_t next_sweep_ns;
    struct cds_list_head used, closing;
    struct kernel_stream *changed, **changed_end; /* those that the next flush looks at, in order */
    size_t arena_used;
    char arena[SOCKETS_ARENA_BYTES];
};

/* Takes ownership of the descriptor. On failure it closes the descriptor and returns NULL. */
struct stream *kernel_stream_open(struct sockets *sockets, int descriptor, bool is_connecting);
/* Drops the closed streams that have timed out. Call it once a second. */
void kernel_streams_sweep(struct sockets *sockets);
/* Frees all streams and tells their handlers. */
void kernel_streams_end(struct sockets *sockets);
