#include "dataplane/net/arp.h"

#include "core/base/log.h"
#include "core/runtime/stats/metric.h"

METRIC(net_drop_arp_malformed, "dataplane", METRIC_COUNTER, "Malformed ARP messages dropped.")
METRIC(net_drop_arp_not_ours, "dataplane", METRIC_COUNTER, "ARP messages between other hosts.")
METRIC(net_arp_requests_sent, "dataplane", METRIC_COUNTER, "ARP requests sent.")
METRIC(net_address_conflicts, "dataplane", METRIC_COUNTER,
       "ARP messages in which another host claimed our address.")

#define STALE_NS (60 * NS_PER_S)
#define EXPIRED_NS (300 * NS_PER_S)
#define EPOCH_NS (20 * NS_PER_S)
#define REQUEST_INTERVAL_NS NS_PER_S /* for one address */
#define REQUEST_SPACING_NS NS_PER_MS /* for all addresses, with bursts of a second's worth */
#define ANNOUNCE_INTERVAL_NS (2 * NS_PER_S)
#define DEFEND_INTERVAL_NS (10 * NS_PER_S)

enum { ANNOUNCEMENTS = 2, PADDED_LENGTH = 46 };

static const uint8_t broadcast_mac[MAC_LENGTH] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

void arp_init(struct arp *arp, struct interface *interface)
{
    arp->interface = interface;
    arp->epoch = 1;
    arp->next_announcement_ns = NEVER_NS;
}

static bool send_message(struct arp *arp, uint16_t operation, const uint8_t *mac, uint32_t address)
{
    const struct stack_config *config = &arp->interface->config;
    struct frame frame = {0};
    struct arp_message *message =
        (void *)interface_begin_frame(arp->interface, &frame, mac, ETHER_TYPE_ARP, PADDED_LENGTH);
    if (!message)
        return false;
    memset(message, 0, PADDED_LENGTH);
    *message = (struct arp_message){.hardware = htons(ARP_ETHERNET),
                                    .protocol = htons(ETHER_TYPE_IPV4),
                                    .hardware_length = MAC_LENGTH,
                                    .protocol_length = sizeof address,
                                    .operation = htons(operation),
                                    .sender_address = htonl(config->address),
                                    .target_address = htonl(address)};
    memcpy(message->sender_mac, config->mac, MAC_LENGTH);
    if (operation == ARP_REPLY)
        memcpy(message->target_mac, mac, MAC_LENGTH);
    interface_transmit(arp->interface, &frame);
    return true;
}

static struct arp_entry *set_of(struct arp *arp, uint32_t address)
{
    return &arp->entries[(size_t)(address * 0x9e3779b1U >> (32 - ARP_SET_BITS)) * ARP_WAYS];
}

static struct arp_entry *find_entry(struct arp *arp, uint32_t address)
{
    struct arp_entry *set = set_of(arp, address);
    for (unsigned way = 0; way < ARP_WAYS; way++)
        if (set[way].address == address)
            return &set[way];
    return NULL;
}

/* Takes a free entry, or evicts the one heard from longest ago. The gateway's entry is never
 * evicted. */
static struct arp_entry *add_entry(struct arp *arp, uint32_t address)
{
    struct arp_entry *set = set_of(arp, address), *victim = NULL;
    for (unsigned way = 0; way < ARP_WAYS && !(victim && !victim->address); way++) {
        struct arp_entry *entry = &set[way];
        if (!entry->address || (entry->address != arp->interface->config.gateway &&
                                (!victim || entry->heard_ns < victim->heard_ns)))
            victim = entry;
    }
    assert(victim);
    *victim = (struct arp_entry){.address = address};
    return victim;
}

static uint64_t age_ns(const struct arp *arp, const struct arp_entry *entry)
{
    return entry && entry->answered ? arp->interface->now_ns - entry->heard_ns : NEVER_NS;
}

static void request(struct arp *arp, struct arp_entry *entry)
{
    uint64_t now_ns = arp->interface->now_ns;
    if (now_ns < entry->next_request_ns || arp->request_clock_ns > now_ns + NS_PER_S ||
        !send_message(arp, ARP_REQUEST, broadcast_mac, entry->address))
        return;
    entry->next_request_ns = now_ns + REQUEST_INTERVAL_NS;
    arp->request_clock_ns = MAX(arp->request_clock_ns, now_ns) + REQUEST_SPACING_NS;
    metric_add(&net_arp_requests_sent, 1);
}

OUT_OF_LINE const uint8_t *arp_lookup(struct arp *arp, uint32_t address, enum arp_effort effort)
{
    uint32_t next_hop = interface_next_hop(arp->interface, address);
    if (!next_hop)
        return NULL;
    struct arp_entry *entry = find_entry(arp, next_hop);
    uint64_t age = age_ns(arp, entry);
    if (effort != ARP_PEEK && age >= (effort == ARP_VERIFY ? REQUEST_INTERVAL_NS : STALE_NS))
        request(arp, entry ? entry : add_entry(arp, next_hop));
    return entry && age < EXPIRED_NS ? entry->mac : NULL;
}

const uint8_t *arp_return_path(struct arp *arp, const struct packet *packet)
{
    /* For a host on the subnet, the frame's source MAC is more current than the table. For a router
     * it cannot be used: the gateway's address may be virtual, or the return route may differ. */
    const uint8_t *mac = interface_on_subnet(arp->interface, packet->source)
                             ? NULL
                             : arp_lookup(arp, packet->source, ARP_RESOLVE);
    return mac ? mac : packet->ethernet->source;
}

/* RFC 5227 2.4 (c): a statically configured address is kept, and defended at a limited rate. */
static void defend_address(struct arp *arp, const uint8_t *mac)
{
    const struct interface *interface = arp->interface;
    if (!interface->config.is_main_stack)
        return;
    metric_add(&net_address_conflicts, 1);
    if (interface->now_ns < arp->next_defence_ns)
        return;
    arp->next_defence_ns = interface->now_ns + DEFEND_INTERVAL_NS;
    char text[INET_ADDRSTRLEN];
    uint32_t address = htonl(interface->config.address);
    log_line(LOG_LEVEL_WARNING, "Address conflict: %02x:%02x:%02x:%02x:%02x:%02x also claims %s",
             mac[0], mac[1], mac[2], mac[3], mac[4], mac[5],
             inet_ntop(AF_INET, &address, text, sizeof text));
    send_message(arp, ARP_REQUEST, broadcast_mac, interface->config.address);
}

/* Any message updates an entry, but only one that is meant for us adds one. */
static bool learn(struct arp *arp, uint32_t address, const uint8_t *mac, bool for_us)
{
    if (!interface_is_peer(arp->interface, address) ||
        interface_next_hop(arp->interface, address) != address)
        return false;
    struct arp_entry *entry = find_entry(arp, address);
    if (!entry && !for_us)
        return false;
    if (!entry)
        entry = add_entry(arp, address);
    if (age_ns(arp, entry) >= EXPIRED_NS || memcmp(entry->mac, mac, MAC_LENGTH) != 0)
        arp->epoch++;
    memcpy(entry->mac, mac, MAC_LENGTH);
    entry->answered = true;
    entry->heard_ns = arp->interface->now_ns;
    return true;
}

OUT_OF_LINE void arp_receive(struct arp *arp, const struct packet *packet)
{
    const struct stack_config *config = &arp->interface->config;
    const struct arp_message *message = (const void *)packet->payload;
    if (packet->length < sizeof *message || message->hardware != htons(ARP_ETHERNET) ||
        message->protocol != htons(ETHER_TYPE_IPV4) || message->hardware_length != MAC_LENGTH ||
        message->protocol_length != sizeof(uint32_t) || mac_is_group(message->sender_mac)) {
        metric_add(&net_drop_arp_malformed, config->is_main_stack);
        return;
    }
    uint32_t sender = ntohl(message->sender_address);
    bool for_us = ntohl(message->target_address) == config->address;
    if (sender == config->address) {
        if (memcmp(message->sender_mac, config->mac, MAC_LENGTH) != 0)
            defend_address(arp, message->sender_mac);
        return;
    }
    if (!learn(arp, sender, message->sender_mac, for_us) && !for_us)
        metric_add(&net_drop_arp_not_ours, config->is_main_stack);
    if (for_us && config->is_main_stack && message->operation == htons(ARP_REQUEST))
        send_message(arp, ARP_REPLY, message->sender_mac, sender);
}

void arp_announce(struct arp *arp)
{
    if (!arp->interface->config.is_main_stack)
        return;
    arp->announcements_left = ANNOUNCEMENTS;
    arp->next_announcement_ns = arp->interface->now_ns;
    arp_advance(arp);
}

void arp_advance(struct arp *arp)
{
    uint64_t now_ns = arp->interface->now_ns;
    if (unlikely(now_ns >= arp->next_epoch_ns)) {
        arp->epoch++;
        arp->next_epoch_ns = now_ns + EPOCH_NS;
    }
    if (unlikely(now_ns >= arp->next_announcement_ns)) {
        if (send_message(arp, ARP_REQUEST, broadcast_mac, arp->interface->config.address))
            arp->announcements_left--;
        arp->next_announcement_ns =
            arp->announcements_left ? now_ns + ANNOUNCE_INTERVAL_NS : NEVER_NS;
    }
}

bool arp_describe(const struct arp *arp, size_t index, struct neighbour_report *report)
{
    const struct arp_entry *entry = &arp->entries[index];
    uint64_t age = age_ns(arp, entry);
    bool known = age < EXPIRED_NS;
    if (!entry->address || (!known && arp->interface->now_ns > entry->next_request_ns + STALE_NS))
        return false;
    *report = (struct neighbour_report){.address = entry->address, .state = "incomplete"};
    if (known) {
        memcpy(report->mac, entry->mac, MAC_LENGTH);
        report->state = age < STALE_NS ? "reachable" : "stale";
        report->age_ms = age / NS_PER_MS;
    }
    return true;
}
