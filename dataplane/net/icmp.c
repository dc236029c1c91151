#include "dataplane/net/icmp.h"

#include "core/runtime/stats/metric.h"

METRIC(net_drop_icmp_malformed, "dataplane", METRIC_COUNTER,
       "ICMP messages that were too short or had a wrong checksum.")
METRIC(net_drop_icmp_unused, "dataplane", METRIC_COUNTER,
       "ICMP messages ignored: neither an answerable ping nor an error about TCP.")
METRIC(net_echoes_answered, "dataplane", METRIC_COUNTER, "Pings answered.")

enum { QUOTED_TCP_LENGTH = 8 };

bool icmp_parse_error(const struct packet *packet, struct icmp_error *error)
{
    const struct icmp_header *icmp = (const void *)packet->payload;
    if (packet->length < sizeof *icmp ||
        (icmp->type != ICMP_TYPE_UNREACHABLE && icmp->type != ICMP_TYPE_TIME_EXCEEDED))
        return false;
    struct packet quoted = *packet;
    packet_skip(&quoted, sizeof *icmp);
    if (!packet_parse_ipv4(&quoted, true) || quoted.ip->protocol != IPPROTO_TCP ||
        packet_is_fragment(&quoted) || quoted.length < QUOTED_TCP_LENGTH)
        return false;
    uint32_t ports = wire_load32(quoted.payload);
    *error = (struct icmp_error){
        .local = {quoted.source, (uint16_t)(ports >> 16)},
        .peer = {quoted.destination, (uint16_t)ports},
        .sequence = wire_load32(quoted.payload + sizeof ports),
        .too_big = icmp->type == ICMP_TYPE_UNREACHABLE && icmp->code == ICMP_CODE_TOO_BIG,
        .next_hop_mtu = ntohs(icmp->next_hop_mtu),
    };
    return true;
}

static void answer_echo(struct arp *arp, const struct packet *packet)
{
    struct frame frame = {0};
    uint8_t *reply = interface_begin_packet(arp->interface, &frame, arp_return_path(arp, packet),
                                            packet->source, IPPROTO_ICMP, packet->length);
    if (!reply)
        return;
    memcpy(reply, packet->payload, packet->length);
    struct icmp_header *icmp = (void *)reply;
    icmp->type = ICMP_TYPE_ECHO_REPLY;
    icmp->checksum = 0;
    icmp->checksum = checksum_field(checksum_of(reply, packet->length));
    interface_transmit(arp->interface, &frame);
    metric_add(&net_echoes_answered, 1);
}

OUT_OF_LINE bool icmp_receive(struct arp *arp, const struct packet *packet,
                              struct icmp_error *error)
{
    const struct stack_config *config = &arp->interface->config;
    const struct icmp_header *icmp = (const void *)packet->payload;
    if (packet->length < sizeof *icmp ||
        !checksum_is_valid(checksum_of(packet->payload, packet->length))) {
        metric_add(&net_drop_icmp_malformed, 1);
        return false;
    }
    if (icmp->type == ICMP_TYPE_ECHO && config->is_main_stack &&
        interface_next_hop(arp->interface, packet->source) &&
        packet->length + sizeof(struct ipv4_header) <= config->mtu) {
        answer_echo(arp, packet);
        return false;
    }
    if (icmp_parse_error(packet, error) && error->local.address == config->address)
        return true;
    metric_add(&net_drop_icmp_unused, 1);
    return false;
}
