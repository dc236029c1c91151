/* ARP (RFC 826), with ageing (RFC 1122 2.3.2) and address defence (RFC 5227).
 *
 * The table is a cache of fixed size with no timers and no queued packets: an entry's age is judged
 * when it is looked up. A connection keeps its own copy of its next hop's MAC, and looks again when
 * `epoch` has moved, which it does on every change and a few times a minute. An answer to a packet
 * falls back on the MAC that the packet came from, so answering never waits for ARP. */
#pragma once

#include "dataplane/net/interface.h"
#include "dataplane/net/neighbour_report.h"
#include "dataplane/net/packet.h"

enum { ARP_SET_BITS = 9, ARP_WAYS = 4, ARP_ENTRIES = ARP_WAYS << ARP_SET_BITS };

struct arp_entry {
    uint32_t address; /* 0 if the entry is free */
    uint8_t mac[MAC_LENGTH];
    bool answered;
    uint64_t heard_ns;
    uint64_t next_request_ns;
};

struct arp {
    struct interface *interface;
    uint32_t epoch;
    uint32_t announcements_left;
    uint64_t next_epoch_ns, next_announcement_ns, next_defence_ns;
    uint64_t
        request_clock_ns; /* runs ahead of the time as requests are sent, to limit their rate */
    struct arp_entry entries[ARP_ENTRIES];
};

enum arp_effort {
    ARP_PEEK,    /* sends nothing */
    ARP_RESOLVE, /* asks if the entry is missing or stale */
    ARP_VERIFY,  /* the peer is silent: asks unless the entry is brand new */
};

/* `arp` starts zeroed. */
void arp_init(struct arp *arp, struct interface *interface);
void arp_receive(struct arp *arp, const struct packet *packet);
/* The MAC of the next hop towards `address`, or NULL. */
const uint8_t *arp_lookup(struct arp *arp, uint32_t address, enum arp_effort effort);
/* Where an answer to that IPv4 packet goes. */
const uint8_t *arp_return_path(struct arp *arp, const struct packet *packet);

void arp_announce(struct arp *arp);
void arp_advance(struct arp *arp);

/* False if that entry is not in use. */
bool arp_describe(const struct arp *arp, size_t index, struct neighbour_report *report);
