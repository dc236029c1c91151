/* A polling core: one thread that takes requests from wire to wire, turn after turn. */
#pragma once

#include <pthread.h>

#include "dataplane/loop/idle_sleep.h"
#include "dataplane/stack/stack.h"

struct poller {
    unsigned core;
    pthread_t thread;
    bool stopping; /* set by the main thread, which then interrupts the nap */
    /* The rest belongs to the core's own thread. */
    struct lane *lane;   /* NULL without a device */
    struct stack *stack; /* the same */
    struct sockets *sockets;
    int64_t keepalive_s;
    uint64_t worked_ns; /* the last turn that had a packet or a request */
    uint64_t sockets_worked_ns, sockets_due_ns;
    struct idle_sleep nap;
};

/* These run on the core's thread. poller_close also follows a poller_open that failed. `network`
 * is NULL without a device. */
MUST_CHECK bool poller_open(struct poller *poller, const struct stack_config *network,
                            const uint16_t *ports, size_t port_count);
void poller_run(struct poller *poller);
void poller_close(struct poller *poller);

/* The calling thread's, or NULL if it is no polling core. */
struct poller *poller_current(void);
