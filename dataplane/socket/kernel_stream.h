/* A connected kernel socket as a stream, and what sockets.c shares with it.
 *
 * The stream's operations only note what is wanted. A connection that has changed joins a list, and
 * sockets_flush makes the system calls for it. */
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

/* Takes over the descriptor. NULL if it had to be closed instead. */
struct stream *kernel_stream_open(struct sockets *sockets, int descriptor, bool is_connecting);
/* Once a second: gives up the closed streams whose time is over. */
void kernel_streams_sweep(struct sockets *sockets);
/* Frees them all, and tells their handlers. */
void kernel_streams_end(struct sockets *sockets);
