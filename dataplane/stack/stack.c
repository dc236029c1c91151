/* Ties the protocols together, and checks Ethernet and IPv4 on the way in (RFC 1122 3.2.1). */
#include "dataplane/stack/stack.h"

#include "core/base/memory.h"
#include "core/runtime/stats/metric.h"
#include "dataplane/net/icmp.h"
#include "dataplane/tcp/tcp.h"

METRIC(net_drop_malformed, "dataplane", METRIC_COUNTER,
       "Frames with a broken Ethernet or IPv4 header.")
METRIC(net_drop_other_vlan, "dataplane", METRIC_COUNTER, "Frames of another VLAN.")
METRIC(net_drop_other_host, "dataplane", METRIC_COUNTER, "Frames for another MAC or address.")
METRIC(net_drop_other_protocol, "dataplane", METRIC_COUNTER,
       "Frames that were not ARP, ICMP or TCP over IPv4.")
METRIC(net_drop_ip_checksum, "dataplane", METRIC_COUNTER, "Packets with a wrong IPv4 checksum.")
METRIC(net_drop_bad_source, "dataplane", METRIC_COUNTER,
       "Packets from an address that no peer can have.")
METRIC(net_drop_fragment, "dataplane", METRIC_COUNTER, "IPv4 fragments.")

enum { NEIGHBOURS_PER_STEP = 256 };

struct stack {
    struct interface interface;
    struct tcp tcp;
    struct arp arp;
};

enum frame_route frame_route(const struct frame *frame, struct endpoint *local,
                             struct endpoint *peer)
{
    struct packet packet;
    if (!packet_parse_ethernet(&packet, frame))
        return ROUTE_HOST;
    if (packet.ether_type == ETHER_TYPE_ARP)
        return ROUTE_EVERY_CORE;
    if (packet.ether_type != ETHER_TYPE_IPV4 || !packet_parse_ipv4(&packet, false) ||
        packet_is_fragment(&packet))
        return ROUTE_HOST;
    if (packet.ip->protocol == IPPROTO_TCP && packet.length >= sizeof(struct tcp_header)) {
        const struct tcp_header *header = (const void *)packet.payload;
        *local = (struct endpoint){packet.destination, ntohs(header->destination_port)};
        *peer = (struct endpoint){packet.source, ntohs(header->source_port)};
        return ROUTE_FLOW;
    }
    struct icmp_error error;
    if (packet.ip->protocol != IPPROTO_ICMP || !icmp_parse_error(&packet, &error))
        return ROUTE_HOST;
    *local = error.local;
    *peer = error.peer;
    return ROUTE_FLOW;
}

struct stack *stack_create(const struct stack_config *config, const struct stack_link *link,
                           uint64_t now_ns)
{
    assert(config->prefix_length <= 32 && config->mtu >= TCP_PATH_MTU_MIN);
    struct stack *stack = memory_zalloc(MEMORY_BUFFERS, sizeof *stack);
    if (!stack)
        return NULL;
    stack->interface = (struct interface){
        .now_ns = now_ns,
        .link = *link,
        .config = *config,
        .netmask = (uint32_t)(UINT64_MAX << (32 - config->prefix_length)),
    };
    arp_init(&stack->arp, &stack->interface);
    tcp_init(&stack->tcp, &stack->interface, &stack->arp);
    return stack;
}

void stack_destroy(struct stack *stack)
{
    if (!stack)
        return;
    tcp_destroy(&stack->tcp);
    memory_free(MEMORY_BUFFERS, stack);
}

bool stack_listen(struct stack *stack, uint16_t port)
{
    return tcp_listen(&stack->tcp, port);
}

bool stack_reaches(const struct stack *stack, uint32_t address)
{
    return interface_is_peer(&stack->interface, address) &&
           interface_next_hop(&stack->interface, address);
}

struct stream *stack_connect(struct stack *stack, struct endpoint peer,
                             const struct stream_handler *handler, void *user)
{
    return stack_reaches(stack, peer.address) ? tcp_connect(&stack->tcp, peer, handler, user)
                                              : NULL;
}

void stack_set_keepalive(struct stack *stack, uint32_t idle_s)
{
    stack->tcp.keepalive_ns = idle_s * NS_PER_S;
}

void stack_set_mtu(struct stack *stack, uint16_t mtu)
{
    assert(mtu >= TCP_PATH_MTU_MIN);
    tcp_set_mtu(&stack->tcp, mtu);
}

void stack_announce(struct stack *stack)
{
    arp_announce(&stack->arp);
    tickle_start(&stack->tcp);
}

void stack_advance(struct stack *stack, uint64_t now_ns)
{
    stack->interface.now_ns = MAX(now_ns, stack->interface.now_ns);
    arp_advance(&stack->arp);
    tcp_advance(&stack->tcp);
}

/* Takes off the IPv4 header. Returns the counter of the reason to drop the packet, or NULL. */
static const struct metric *check_ipv4(const struct interface *interface, struct packet *packet)
{
    if (memcmp(packet->ethernet->destination, interface->config.mac, MAC_LENGTH) != 0)
        return &net_drop_other_host;
    if (!packet_parse_ipv4(packet, false))
        return &net_drop_malformed;
    const uint8_t *header = (const uint8_t *)packet->ip;
    size_t options_length = (size_t)(packet->payload - header) - sizeof *packet->ip;
    if (!(packet->frame_flags & FRAME_IP_CHECKSUM) &&
        !checksum_is_valid((uint64_t)checksum_of(header, sizeof *packet->ip) +
                           (unlikely(options_length)
                                ? checksum_of(header + sizeof *packet->ip, options_length)
                                : 0)))
        return &net_drop_ip_checksum;
    if (packet->destination != interface->config.address)
        return &net_drop_other_host;
    if (!interface_is_peer(interface, packet->source) || mac_is_group(packet->ethernet->source))
        return &net_drop_bad_source;
    return packet_is_fragment(packet) ? &net_drop_fragment : NULL;
}

/* Returns the counter of the reason why no protocol took the frame, or NULL. */
static const struct metric *dispatch(struct stack *stack, const struct frame *frame)
{
    struct packet packet;
    if (unlikely(!packet_parse_ethernet(&packet, frame)))
        return &net_drop_malformed;
    if (unlikely(packet.vlan != stack->interface.config.vlan))
        return &net_drop_other_vlan;
    if (unlikely(packet.ether_type != ETHER_TYPE_IPV4)) {
        if (packet.ether_type != ETHER_TYPE_ARP)
            return &net_drop_other_protocol;
        arp_receive(&stack->arp, &packet);
        tcp_neighbours_changed(&stack->tcp);
        return NULL;
    }
    const struct metric *fault = check_ipv4(&stack->interface, &packet);
    if (unlikely(fault))
        return fault;
    if (likely(packet.ip->protocol == IPPROTO_TCP)) {
        tcp_receive(&stack->tcp, &packet);
        return NULL;
    }
    if (packet.ip->protocol != IPPROTO_ICMP)
        return &net_drop_other_protocol;
    struct icmp_error error;
    if (icmp_receive(&stack->arp, &packet, &error))
        tcp_receive_error(&stack->tcp, &error);
    return NULL;
}

HOT_PATH void stack_receive(struct stack *stack, const struct frame *frame)
{
    const struct metric *fault = dispatch(stack, frame);
    if (unlikely(fault))
        metric_add(fault, 1);
}

void stack_flush(struct stack *stack)
{
    tcp_flush(&stack->tcp);
}

uint64_t stack_next_deadline_ns(const struct stack *stack)
{
    uint64_t deadline_ns = tcp_next_deadline_ns(&stack->tcp);
    return MIN(deadline_ns, stack->arp.next_announcement_ns);
}

size_t stack_list_connections(const struct stack *stack, size_t cursor,
                              void (*visit)(void *context, const struct connection_report *report),
                              void *context)
{
    return tcp_list(&stack->tcp, cursor, visit, context);
}

size_t stack_list_neighbours(const struct stack *stack, size_t cursor,
                             void (*visit)(void *context, const struct neighbour_report *report),
                             void *context)
{
    for (size_t end = cursor + NEIGHBOURS_PER_STEP; cursor < MIN(end, ARP_ENTRIES); cursor++) {
        struct neighbour_report report;
        if (arp_describe(&stack->arp, cursor, &report))
            visit(context, &report);
    }
    return cursor < ARP_ENTRIES ? cursor : 0;
}

bool stack_reset_connection(struct stack *stack, uint16_t local_port, struct endpoint peer)
{
    return tcp_reset(&stack->tcp, local_port, peer);
}

uint32_t stack_connection_count(const struct stack *stack)
{
    return stack->tcp.table.count;
}

frame_transmitter *stack_swap_transmitter(struct stack *stack, frame_transmitter *transmit)
{
    frame_transmitter *former = stack->interface.link.transmit;
    stack->interface.link.transmit = transmit;
    return former;
}
