/* The state that all protocols of one stack share: its addresses, the current time and its link. */
#pragma once

#include "dataplane/net/checksum.h"
#include "dataplane/net/wire.h"

enum { TIME_TO_LIVE = 64 };

struct interface {
    uint64_t now_ns;
    struct stack_link link;
    struct stack_config config;
    uint32_t netmask;
};

static inline bool interface_on_subnet(const struct interface *interface, uint32_t address)
{
    return ((address ^ interface->config.address) & interface->netmask) == 0;
}

/* Whether one other host can have that address (RFC 1122 3.2.1.3; RFC 3021 for /31). */
static inline bool interface_is_peer(const struct interface *interface, uint32_t address)
{
    uint32_t network = address >> 24, host_mask = ~interface->netmask;
    if (network == 0 || network == 127 || network >= 224 || address == interface->config.address)
        return false;
    return !interface_on_subnet(interface, address) || host_mask <= 1 ||
           ((address & host_mask) != host_mask && (address & host_mask) != 0);
}

/* Returns the next hop towards that address, or 0 if there is no route. */
static inline uint32_t interface_next_hop(const struct interface *interface, uint32_t address)
{
    return interface_on_subnet(interface, address) ? address : interface->config.gateway;
}

static inline uint8_t interface_header_length(const struct interface *interface)
{
    return sizeof(struct ethernet_header) +
           (interface->config.vlan ? sizeof(struct vlan_header) : 0);
}

void interface_count_starved(void);

/* Allocates a frame and writes its Ethernet header. `frame` must be zeroed except for segment_size.
 * Returns the room for `length` bytes of payload, or NULL if the link has no buffer. On success the
 * caller must call interface_transmit. */
static inline uint8_t *interface_begin_frame(struct interface *interface, struct frame *frame,
                                             const uint8_t *mac, uint16_t type, uint32_t length)
{
    uint8_t header_length = interface_header_length(interface);
    if (unlikely(
            !interface->link.allocate(interface->link.context, frame, header_length + length))) {
        interface_count_starved();
        return NULL;
    }
    frame->length = header_length + length;
    frame->link_header_length = header_length;
    struct ethernet_header *ethernet = (void *)frame->data;
    memcpy(ethernet->destination, mac, MAC_LENGTH);
    memcpy(ethernet->source, interface->config.mac, MAC_LENGTH);
    ethernet->type = htons(interface->config.vlan ? ETHER_TYPE_VLAN : type);
    if (interface->config.vlan)
        *(struct vlan_header *)(ethernet + 1) =
            (struct vlan_header){.tag = htons(interface->config.vlan), .type = htons(type)};
    return frame->data + header_length;
}

/* Starts a frame as interface_begin_frame does, and adds an IPv4 header. Don't Fragment is set, so
 * the packet needs no identification (RFC 6864). */
static inline uint8_t *interface_begin_packet(struct interface *interface, struct frame *frame,
                                              const uint8_t *mac, uint32_t destination,
                                              uint8_t protocol, uint32_t length)
{
    length += sizeof(struct ipv4_header);
    struct ipv4_header *ip =
        (void *)interface_begin_frame(interface, frame, mac, ETHER_TYPE_IPV4, length);
    if (unlikely(!ip))
        return NULL;
    uint32_t source = interface->config.address;
    uint64_t sum = checksum_pseudo_header(source, destination, protocol, length) +
                   (IPV4_PLAIN << 8) + IPV4_DONT_FRAGMENT + (TIME_TO_LIVE << 8);
    frame->flags = interface->config.offloads & FRAME_IP_CHECKSUM;
    *ip = (struct ipv4_header){.version_and_words = IPV4_PLAIN,
                               .length = htons((uint16_t)length),
                               .fragment = htons(IPV4_DONT_FRAGMENT),
                               .time_to_live = TIME_TO_LIVE,
                               .protocol = protocol,
                               .checksum = frame->flags ? 0 : checksum_field(sum),
                               .source = htonl(source),
                               .destination = htonl(destination)};
    return (uint8_t *)(ip + 1);
}

static inline void interface_transmit(struct interface *interface, const struct frame *frame)
{
    interface->link.transmit(interface->link.context, frame);
}
