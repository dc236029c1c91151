/* One lcore's access to the port. It moves frames between the device and that lcore's network
 * stack.
 *
 * An lcore receives from its RX queues, if it has any, and from its handoff ring, where other
 * lcores enqueue the frames that they received for its flows. Each loop iteration calls
 * lcore_port_receive, serves requests, and then calls stack_flush, lcore_port_send and
 * lcore_port_release. Only the lcore's own thread calls these functions. */
#pragma once

#include <poll.h>

#include "dataplane/stack/stack.h"

struct lcore_port;

/* Registers the calling thread as an lcore. Returns NULL if memory runs out. */
MUST_CHECK struct lcore_port *lcore_port_open(unsigned core);
/* Prepares for shutdown, when no later loop iteration can retry. From now on sending waits for the
 * device, for about a second in total, so that every peer learns that its connection has ended. */
void lcore_port_begin_closing(struct lcore_port *lcore);
/* Sends the remaining frames and frees the lcore's state. */
void lcore_port_close(struct lcore_port *lcore);

/* Returns the link callbacks for the lcore's stack. The caller must set `accept`. */
struct stack_link lcore_port_link(struct lcore_port *lcore);

/* Passes one RX burst to the stack. Returns the number of frames seen, including those handed off
 * to other lcores. */
unsigned lcore_port_receive(struct lcore_port *lcore, struct stack *stack, uint64_t now_ns);
/* Transmits the pending TX burst. Returns false if some frames must wait for another call. */
bool lcore_port_send(struct lcore_port *lcore);
/* Frees the mbufs of the last RX burst. */
void lcore_port_release(struct lcore_port *lcore);

enum rx_wakeup {
    RX_WAKEUP_EVENT,      /* the descriptors become readable when frames arrive */
    RX_WAKEUP_TIMER,      /* there is no RX event, so the lcore must wake up to poll */
    RX_WAKEUP_POLL_AGAIN, /* Interrupts were just enabled, and a frame may have arrived before that.
                           */
};

/* Fills in at most CORES_MAX descriptors to sleep on. lcore_port_end_sleep follows the sleep. */
enum rx_wakeup lcore_port_begin_sleep(struct lcore_port *lcore, struct pollfd *watched,
                                      unsigned *count);
void lcore_port_end_sleep(struct lcore_port *lcore);
