/* A replica's connection to its primary, on core 0. It connects, performs the handshake, loads a
 * snapshot if it must, applies the stream, and starts over after any failure. */
#pragma once

#include "core/runtime/resolver.h"

struct primary {
    char host[HOST_NAME_BYTES_MAX + 1]; /* empty for none */
    uint16_t port;
};

enum link_state {
    LINK_IS_DOWN,
    LINK_RESOLVES,
    LINK_CONNECTS,
    LINK_IN_HANDSHAKE,
    LINK_AWAITS_SNAPSHOT,
    LINK_TRANSFERS,
    LINK_IS_UP,
};

struct link_status {
    enum link_state state;
    uint64_t heard_ns;
    uint64_t down_since_ns; /* 0 if the link has never been up */
    uint64_t transferred_bytes;
};

/* Any thread may call this. */
struct link_status link_status(void);

/* Sets the primary to connect to, which may be none. `wake` must schedule link_housekeeping, and
 * may be called from any thread. */
void link_start(const struct primary *primary, void (*wake)(void));
/* Does the link's pending work. Returns when it should next be called. */
uint64_t link_housekeeping(void);
/* Closes the link. Returns false while a load has to end first; keep calling link_housekeeping, and
 * try again. */
bool link_stop(void);
