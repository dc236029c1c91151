/* One core's network stack: Ethernet, ARP, IPv4, ICMP and TCP, from frames to streams.
 *
 * It knows nothing of DPDK, reads no clock and draws no randomness: frames, time and secrets come
 * in through this interface, so a seeded simulation can drive it. It never keeps a frame: what
 * must outlive a turn (unacknowledged and out-of-order bytes) lives on the heap.
 *
 * A turn is: stack_advance, stack_receive for each frame, the streams' users write, stack_flush. */
#pragma once

#include "core/runtime/stream.h"

enum { MAC_LENGTH = 6, STACK_SECRET_LENGTH = 32 };

enum frame_flag {
    FRAME_IP_CHECKSUM = 1 << 0,  /* received: the device verified it; to send: it must fill it in */
    FRAME_TCP_CHECKSUM = 1 << 1, /* the same; to send, the field is left zero */
};

struct frame {
    uint8_t *data; /* from the Ethernet header on, in one piece */
    uint32_t length;
    uint16_t flags;
    /* Of frames to send: */
    uint16_t segment_size; /* if not 0, the device cuts the TCP payload into pieces this long */
    uint8_t link_header_length, tcp_header_length;
    void *buffer; /* the link's own */
};

/* The stack's way out, implemented by a port or by a simulation. */
struct stack_link {
    void *context;
    /* Sets `data` and `buffer` to room for `length` bytes; `segment_size` is set already. False if
     * buffers have run out or the device is backed up: the stack tries again in a later flush. */
    bool (*allocate)(void *context, struct frame *frame, uint32_t length);
    /* Takes every allocated frame, before the next is allocated. */
    void (*transmit)(void *context, const struct frame *frame);
    /* A connection is established. The callee sets its handler, or closes it. */
    void (*accept)(void *context, struct stream *stream);
    /* Whether that flow's packets come to this stack. It guides the choice of a source port. */
    bool (*owns_flow)(void *context, struct endpoint local, struct endpoint peer);
};

struct stack_config {
    uint8_t mac[MAC_LENGTH];
    uint32_t address, gateway; /* in host order; no gateway is 0 */
    uint8_t prefix_length;
    uint16_t vlan; /* 0 for untagged */
    uint16_t mtu;
    uint16_t offloads; /* the frame_flags that the device takes on sending */
    /* The longest frame that the device will cut up, filling in TCP's checksum; 0 if none. */
    uint32_t segmentation_max;
    uint32_t segmentation_min; /* it is not used unless so much waits to be sent */
    uint32_t connections_max;
    bool speaks_for_host; /* true on one core: it alone answers ARP and ping, and announces */
    uint8_t secret[STACK_SECRET_LENGTH];
};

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

/* Starts a turn: sets the time and runs a bounded number of due timers. Bytes that were handed to
 * on_data in the previous turn are no longer valid. */
void stack_advance(struct stack *stack, uint64_t now_ns);
/* The frame must stay valid until the next stack_advance or stack_flush. */
void stack_receive(struct stack *stack, const struct frame *frame);
/* Sends the data and acknowledgements that are due, a bounded number of frames a call. Cheap when
 * there are none. */
void stack_flush(struct stack *stack);
/* When the stack next needs a turn: at or before now if it has work left, or NEVER_NS. */
uint64_t stack_next_deadline_ns(const struct stack *stack);

/* Inspection. Like all else here it runs on the stack's own core. */

struct connection_report {
    struct endpoint local, peer;
    const char *state; /* as RFC 9293 names it */
    uint32_t rtt_us, retransmit_timeout_ms;
    uint32_t send_window, receive_window, congestion_window; /* in bytes */
    uint32_t segment_size, unacknowledged_bytes;
    uint32_t retransmits;
    uint64_t queued_bytes, idle_ms;
};

struct neighbour_report {
    uint32_t address;
    uint8_t mac[MAC_LENGTH];
    const char *state; /* "reachable", "stale" or "incomplete" */
    uint64_t age_ms;
};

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
