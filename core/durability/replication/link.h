/* A replica's connection to its primary, on core 0: it connects, shakes hands, has a snapshot
 * loaded if it must, has the stream applied, and starts over after any failure. */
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
    LINK_SHAKES_HANDS,
    LINK_AWAITS_SNAPSHOT,
    LINK_TRANSFERS,
    LINK_IS_UP,
};

struct link_status {
    enum link_state state;
    uint64_t heard_ns;
    uint64_t down_since_ns; /* 0 if it has never been up */
    uint64_t transferred_bytes;
};

/* From any thread. */
struct link_status link_status(void);

/* `wake` asks for link_housekeeping, from any thread. */
void link_start(const struct primary *primary, void (*wake)(void));
/* Returns when it is next due. */
uint64_t link_housekeeping(void);
/* False while a load has to end first: go on tending it, and ask again. */
bool link_stop(void);
