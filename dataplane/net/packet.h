/* Parses the Ethernet and IPv4 headers of a received frame. These functions check only lengths. The
 * caller checks whether the packet is valid and addressed to this host. */
#pragma once

#include "dataplane/net/wire.h"

struct packet {
    const uint8_t *payload; /* what follows the headers that have been taken off */
    uint32_t length;
    uint16_t frame_flags;
    const struct ethernet_header *ethernet;
    uint16_t ether_type, vlan;
    const struct ipv4_header *ip;
    uint32_t source, destination;
};

static inline void packet_skip(struct packet *packet, uint32_t length)
{
    packet->payload += length;
    packet->length -= length;
}

MUST_CHECK static inline bool packet_parse_ethernet(struct packet *packet,
                                                    const struct frame *frame)
{
    *packet = (struct packet){.payload = frame->data,
                              .length = frame->length,
                              .frame_flags = frame->flags,
                              .ethernet = (const void *)frame->data};
    if (unlikely(packet->length < sizeof(struct ethernet_header)))
        return false;
    packet->ether_type = ntohs(packet->ethernet->type);
    packet_skip(packet, sizeof(struct ethernet_header));
    if (packet->ether_type != ETHER_TYPE_VLAN)
        return true;
    const struct vlan_header *vlan = (const void *)packet->payload;
    if (packet->length < sizeof *vlan)
        return false;
    packet->vlan = ntohs(vlan->tag) & VLAN_ID_MASK;
    packet->ether_type = ntohs(vlan->type);
    packet_skip(packet, sizeof *vlan);
    return true;
}

/* Parses the IPv4 header, skipping options and trimming padding. Only a packet `quoted` in an ICMP
 * error may be shorter than its header says. */
MUST_CHECK static inline bool packet_parse_ipv4(struct packet *packet, bool quoted)
{
    const struct ipv4_header *ip = (const void *)packet->payload;
    if (unlikely(packet->length < sizeof *ip || ip->version_and_words >> 4 != 4))
        return false;
    uint32_t header_length = (ip->version_and_words & 0xfU) * 4;
    uint32_t length = quoted ? packet->length : ntohs(ip->length);
    if (unlikely(header_length < sizeof *ip || length < header_length || length > packet->length))
        return false;
    packet->ip = ip;
    packet->source = ntohl(ip->source);
    packet->destination = ntohl(ip->destination);
    packet->length = length;
    packet_skip(packet, header_length);
    return true;
}

static inline bool packet_is_fragment(const struct packet *packet)
{
    return packet->ip->fragment & htons(IPV4_FRAGMENT_MASK);
}

static inline bool mac_is_group(const uint8_t *mac)
{
    return mac[0] & 1;
}
