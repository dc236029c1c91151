/* ARP (RFC 826), with ageing (RFC 1122 2.3.2) and address defence (RFC 5227).
 *
 * The table is a fixed-size cache with no timers and no queued packets: an entry's age is checked
 * when it is looked up. A connection caches its next hop's MAC, and looks it up again when `epoch`
 * changes, which happens on every table change and a few times a minute. A reply falls back on the
 * source MAC of the packet that it answers, so replying never waits for ARP. */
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
    uint64_t request_clock_ns; /* a leaky bucket that limits the request rate */
    struct arp_entry entries[ARP_ENTRIES];
};

enum arp_effort {
    ARP_PEEK,    /* never sends a request */
    ARP_RESOLVE, /* sends a request if the entry is missing or stale */
    ARP_VERIFY,  /* for a silent peer: sends a request unless the entry is brand new */
};

/* Initialises the table. The caller must have zeroed `arp`. */
void arp_init(struct arp *arp, struct interface *interface);
void arp_receive(struct arp *arp, const struct packet *packet);
/* Returns the MAC of the next hop towards `address`, or NULL if it is unknown. */
const uint8_t *arp_lookup(struct arp *arp, uint32_t address, enum arp_effort effort);
/* Returns the destination MAC for a reply to that IPv4 packet. */
const uint8_t *arp_return_path(struct arp *arp, const struct packet *packet);

void arp_announce(struct arp *arp);
void arp_advance(struct arp *arp);

/* Reports the table entry at `index`. Returns false if the entry is not in use. */
bool arp_describe(const struct arp *arp, size_t index, struct neighbour_report *report);
