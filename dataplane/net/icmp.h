/* ICMP (RFC 792): answers echoes, and reads errors about our TCP segments. */
#pragma once

#include "dataplane/net/arp.h"

struct icmp_error {
    struct endpoint local, peer;
    uint32_t sequence; /* of the segment that met the error */
    bool too_big;
    uint16_t next_hop_mtu; /* if too_big; 0 if the router does not say */
};

/* Parses an ICMP error, checking only lengths. Returns false unless it is about a TCP segment. */
MUST_CHECK bool icmp_parse_error(const struct packet *packet, struct icmp_error *error);
/* Handles an ICMP packet. Returns true, and sets `error`, if it is an error that TCP must see. */
MUST_CHECK bool icmp_receive(struct arp *arp, const struct packet *packet,
                             struct icmp_error *error);
