/* The af_packet:IFACE device. It works on any kernel and any Ethernet interface, at the cost of a
 * copy in each direction. The kernel still sees every frame, so the interface should have no
 * address. */
#include <linux/if_packet.h>
#include <stdio.h>

#include "dataplane/port/eal.h"
#include "dataplane/port/ethdev.h"
#include "dataplane/port/interface.h"

enum { RING_FRAMES = 2048, SLOT_HEADER_MAX = 128, BLOCK_BYTES = 64 * 1024 };

static bool open_af_packet(const char *name, struct buffer *error)
{
    struct kernel_interface interface;
    if (!interface_claim(name, AF_PACKET, &interface, error) || !eal_start_virtual(error))
        return false;
    unsigned queue_count = MIN(interface.queue_count, device.config.core_count);
    unsigned slot_bytes = rte_align32pow2(device_frame_max() + SLOT_HEADER_MAX);
    unsigned slots = device.config.mtu > RTE_ETHER_MTU ? RING_FRAMES / 4 : RING_FRAMES;
    char arguments[128];
    (void)snprintf(arguments, sizeof arguments,
                   "iface=%s,qpairs=%u,blocksz=%d,framesz=%u,framecnt=%u", name, queue_count,
                   BLOCK_BYTES, slot_bytes, slots);
    uint16_t port_id;
    if (!eal_add_device("net_af_packet", arguments, &port_id, error) ||
        !ethdev_start_copying(port_id, queue_count, slot_bytes, error))
        return false;
    interface_find_descriptors(AF_PACKET, queue_count);
    return true;
}

const struct device_kind af_packet_kind = {
    .prefix = "af_packet:",
    .open = open_af_packet,
    .link_is_up = interface_is_running,
    .read_mtu = interface_mtu,
    .is_replaced = interface_is_replaced,
};
