/* One core's network stack: Ethernet, ARP, IPv4, ICMP and TCP, from frames to streams.
 *
 * It knows nothing of DPDK, reads no clock and draws no randomness: frames, time and secrets come
 * in through this interface, so a seeded simulation can drive it. It never keeps a frame: what
 * must outlive a loop iteration (unacknowledged and out-of-order bytes) lives on the heap.
 *
 * A loop iteration is: stack_advance, stack_receive for each frame, the streams' users write,
 * stack_flush. */
#pragma once

#include "dataplane/net/link.h"
#include "dataplane/net/neighbour_report.h"
#include "dataplane/tcp/connection_report.h"

/* Which core a frame is for. */
enum frame_route {
    ROUTE_FLOW,       /* the flow's owner: TCP, and ICMP errors about a flow */
    ROUTE_EVERY_CORE, /* ARP, which all learn from */
    ROUTE_HOST,       /* the core that speaks for the host: all else */
};

/* Reads only the headers, and sets the endpoints for ROUTE_FLOW. */
enum frame_route frame_route(const struct frame *frame, struct endpoint *local,
                             struct endpoint *peer);

struct stack;

MUST_CHECK struct stack *stack_create(const struct stack_config *config,
                                      const struct stack_link *link, uint64_t now_ns);
/* Resets every connection (through the link), tells their handlers, and frees all. */
void stack_destroy(struct stack *stack);

MUST_CHECK bool stack_listen(struct stack *stack, uint16_t port);
/* Whether the peer is on the subnet, or there is a gateway. */
bool stack_reaches(const struct stack *stack, uint32_t address);
struct stream *stack_connect(struct stack *stack, struct endpoint peer,
                             const struct stream_handler *handler, void *user);

/* Idle seconds before keepalive probes start; 0 for none. */
void stack_set_keepalive(struct stack *stack, uint32_t idle_s);
/* The link has come up: tells the neighbours where our address is. */
void stack_announce(struct stack *stack);

/* Starts a loop iteration: sets the time and runs a bounded number of due timers. Bytes that were
 * handed to on_data in the previous loop iteration are no longer valid. */
void stack_advance(struct stack *stack, uint64_t now_ns);
/* The frame must stay valid until the next stack_advance or stack_flush. */
void stack_receive(struct stack *stack, const struct frame *frame);
/* Sends the data and acknowledgements that are due, a bounded number of frames a call. Cheap when
 * there are none. */
void stack_flush(struct stack *stack);
/* When the stack next needs a loop iteration: at or before now if it has work left, or NEVER_NS. */
uint64_t stack_next_deadline_ns(const struct stack *stack);

/* Inspection. Like all else here it runs on the stack's own core. */

/* Each call takes a bounded step from `cursor`, which is 0 at first, and returns the next cursor,
 * or 0 at the end. What exists throughout is visited once. `visit` must not call the stack. */
size_t stack_list_connections(const struct stack *stack, size_t cursor,
                              void (*visit)(void *context, const struct connection_report *report),
                              void *context);
size_t stack_list_neighbours(const struct stack *stack, size_t cursor,
                             void (*visit)(void *context, const struct neighbour_report *report),
                             void *context);

/* Resets that connection and tells its handler. False if there is none. */
bool stack_reset_connection(struct stack *stack, uint16_t local_port, struct endpoint peer);
/* In every state, half-open and TIME-WAIT included. */
uint32_t stack_connection_count(const struct stack *stack);

/* Replaces the link's `transmit`, and returns the former one. */
typedef void frame_transmitter(void *context, const struct frame *frame);
frame_transmitter *stack_swap_transmitter(struct stack *stack, frame_transmitter *transmit);
