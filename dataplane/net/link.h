/* The types that the network stack shares with the link beneath it, which is a DPDK port or a
 * simulation: frames, the callbacks that send them, and the addresses and offloads in use. */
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
    bool is_main_stack; /* true on one core: it alone answers ARP and ping, and announces */
    uint8_t secret[STACK_SECRET_LENGTH];
};
