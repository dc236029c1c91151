/* A PCI device: a NIC under vfio-pci or uio, or one with a bifurcated driver (mlx5). Each lcore
 * gets an RX and a TX queue if the NIC has enough, with rings and mbufs on that lcore's NUMA
 * node. */
#include <fcntl.h>
#include <libgen.h>
#include <rte_pci.h>
#include <stdio.h>
#include <unistd.h>

#include "core/base/log.h"
#include "core/runtime/numa_node.h"
#include "dataplane/port/eal.h"
#include "dataplane/port/ethdev.h"
#include "dataplane/port/pool.h"
#include "dataplane/port/rss.h"

enum { RX_DESCRIPTORS = 2048, TX_DESCRIPTORS = 512 };

static uint16_t port_id;
static bool interrupts_wanted;

static int node_of_queue(unsigned queue)
{
    int node = numa_of_core(queue);
    return node != NODE_ANY ? node : rte_eth_dev_socket_id(port_id);
}

static void choose_offloads(const struct rte_eth_dev_info *info, struct rte_eth_conf *configuration)
{
    if (!device.config.offloads)
        return;
    uint64_t receiving =
        info->rx_offload_capa & (RTE_ETH_RX_OFFLOAD_IPV4_CKSUM | RTE_ETH_RX_OFFLOAD_TCP_CKSUM);
    uint64_t sending =
        info->tx_offload_capa & (RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_CKSUM);
    if ((sending & RTE_ETH_TX_OFFLOAD_TCP_CKSUM) && device_frame_max() <= SEGMENTATION_MAX / 2)
        sending |= info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_TCP_TSO;
    configuration->rxmode.offloads = receiving;
    configuration->txmode.offloads = sending;
    if (device.queue_count)
        return; /* During a reset the lcores still read the fields below, which do not change. */
    device.status.checks_received = receiving != 0;
    device.status.offloads = (sending & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM ? FRAME_IP_CHECKSUM : 0) |
                             (sending & RTE_ETH_TX_OFFLOAD_TCP_CKSUM ? FRAME_TCP_CHECKSUM : 0);
    device.status.segmentation_max = sending & RTE_ETH_TX_OFFLOAD_TCP_TSO ? SEGMENTATION_MAX : 0;
}

/* The queues of a NUMA node share its mempools. A driver frees sent mbufs only when its TX ring
 * fills, so each mempool must cover whole rings, or sending would stall permanently. */
static void create_pools(unsigned rx_descriptors, unsigned tx_descriptors)
{
    for (unsigned first = 0; first < device.queue_count; first++) {
        if (device.queues[first].pool)
            continue;
        int node = node_of_queue(first), device_node = rte_eth_dev_socket_id(port_id);
        if (device_node >= 0 && node != device_node)
            log_line(LOG_LEVEL_WARNING, "Core %u is on NUMA node %d, but the NIC is on node %d",
                     first, node, device_node);
        unsigned sharers = 0;
        for (unsigned i = first; i < device.queue_count; i++)
            sharers += node_of_queue(i) == node;
        struct pool_shape shape = {.device_buffers = sharers * (rx_descriptors + tx_descriptors),
                                   .frame_max = device_frame_max()};
        struct pool_shape large_shape = {.device_buffers = sharers * tx_descriptors,
                                         .frame_max = SEGMENTATION_MAX,
                                         .for_sending = true};
        struct rte_mempool *pool = pool_create_for_dma(&shape, node), *large_pool = NULL;
        if (device.status.segmentation_max &&
            !(large_pool = pool_create_for_dma(&large_shape, node)))
            return;
        for (unsigned i = first; i < device.queue_count; i++) {
            if (node_of_queue(i) == node) {
                device.queues[i].pool = pool;
                device.queues[i].large_pool = large_pool;
            }
        }
    }
}

/* Not every driver adds room for a VLAN tag by itself. */
static uint16_t mtu_to_request(const struct rte_eth_dev_info *info)
{
    unsigned mtu = (unsigned)device.config.mtu + (device.config.tagged ? VLAN_TAG_LENGTH : 0);
    return (uint16_t)MIN(mtu, info->max_mtu);
}

/* Some devices reject an RSS key, so a failure is retried without one. */
static bool configure_queues(unsigned count, struct rte_eth_conf configuration,
                             struct buffer *error)
{
    if (ethdev_configure(port_id, count, &configuration, error))
        return true;
    configuration.rx_adv_conf.rss_conf.rss_key = NULL;
    configuration.rx_adv_conf.rss_conf.rss_key_len = 0;
    return count > 1 && ethdev_configure(port_id, count, &configuration, error);
}

static bool configure(struct rte_eth_dev_info *info, struct buffer *error)
{
    if (rte_eth_dev_info_get(port_id, info) != 0)
        return device_fail(error, "it does not describe itself");
    if (device.config.mtu > info->max_mtu)
        return device_fail(error, "it carries an MTU of %u at most", info->max_mtu);
    struct rte_eth_conf configuration = {.rxmode.mtu = mtu_to_request(info),
                                         .intr_conf.rxq = interrupts_wanted};
    choose_offloads(info, &configuration);
    unsigned count = rss_request(info, &configuration);
    if (count < device.queue_count)
        return device_fail(error, "it has fewer queues than before");
    /* Some devices (vmxnet3) take only a power of two. */
    unsigned fewer = device.queue_count ? device.queue_count : rte_align32prevpow2(count);
    bool takes_all =
        count > fewer && !device.queue_count && configure_queues(count, configuration, error);
    if (!takes_all && !configure_queues(fewer, configuration, error))
        return false;
    return rte_eth_dev_info_get(port_id, info) == 0; /* the RSS table's size may have changed */
}

/* Some drivers (ENA, gve, mlx4) do not pass the configuration's MTU on to the device. */
static bool set_mtu(const struct rte_eth_dev_info *info, struct buffer *error)
{
    int result = rte_eth_dev_set_mtu(port_id, mtu_to_request(info));
    return result == 0 || result == -ENOTSUP ||
           device_fail(error, "it refuses an MTU of %u: %s", mtu_to_request(info),
                       rte_strerror(-result));
}

/* Finds each RX queue's interrupt descriptor. A driver without one may return 0. A descriptor that
 * queues share (ixgbe's virtual functions) is unusable too, because one lcore would consume
 * another's interrupt. */
static bool find_interrupt_descriptors(void)
{
    for (unsigned i = 0; i < device.queue_count; i++) {
        int descriptor = rte_eth_dev_rx_intr_ctl_q_get_fd(port_id, (uint16_t)i);
        if (descriptor <= 0 || fcntl(descriptor, F_SETFL, O_NONBLOCK) != 0)
            return false;
        for (unsigned earlier = 0; earlier < i; earlier++)
            if (device.queues[earlier].descriptor == descriptor)
                return false;
        device.queues[i].descriptor = descriptor;
    }
    return true;
}

static bool start(bool first_time, struct buffer *error)
{
    struct rte_eth_dev_info info;
    if (!configure(&info, error))
        return false;
    /* vmxnet3 fills two rings of the size that it is given. */
    unsigned rings = strcmp(info.driver_name, "net_vmxnet3") == 0 ? 2 : 1;
    uint16_t rx_descriptors = (uint16_t)(RX_DESCRIPTORS / rings), tx_descriptors = TX_DESCRIPTORS;
    rte_eth_dev_adjust_nb_rx_tx_desc(port_id, &rx_descriptors, &tx_descriptors);
    create_pools(rings * rx_descriptors, tx_descriptors);
    for (unsigned i = 0; i < device.queue_count; i++) {
        if (!device.queues[i].pool)
            return device_fail(error, "there are too few free hugepages for its packet buffers");
        if (!ethdev_set_up_queue(&device.queues[i], rx_descriptors, tx_descriptors,
                                 node_of_queue(i), error))
            return false;
    }
    if (!set_mtu(&info, error) || !ethdev_start(port_id, error))
        return false;
    device.status.rss = rss_synchronize(port_id, &info, first_time);
    if (!interrupts_wanted || !find_interrupt_descriptors())
        for (unsigned i = 0; i < device.queue_count; i++)
            device.queues[i].descriptor = -1;
    return true;
}

/* A driver without a reset of its own is stopped and started. */
static bool reset(struct buffer *error)
{
    int result = rte_eth_dev_reset(port_id);
    if (result == -ENOTSUP)
        result = rte_eth_dev_stop(port_id);
    return result == 0 ? start(false, error) : device_fail(error, "%s", rte_strerror(-result));
}

static int on_reset_event(uint16_t port, enum rte_eth_event_type event, void *context, void *result)
{
    (void)port, (void)event, (void)context, (void)result;
    port_request_reset();
    return 0;
}

/* Returns the name of the kernel driver that the device is bound to, or an empty string. */
static const char *read_driver(const char *path, char target[static PATH_MAX])
{
    char link[PATH_MAX];
    (void)snprintf(link, sizeof link, "%s/driver", path);
    ssize_t length = readlink(link, target, PATH_MAX - 1);
    target[MAX(length, 0)] = '\0';
    return length > 0 ? basename(target) : "";
}

static bool explain_missing_port(const char *driver, struct buffer *error)
{
    if (!driver[0])
        return device_fail(error, "it is bound to no driver; bind it to vfio-pci");
    if (strstr(driver, "vfio") || strstr(driver, "uio") || strstr(driver, "mlx"))
        return device_fail(error, "it is bound to %s, but no DPDK driver could take it", driver);
    return device_fail(error, "it is bound to the kernel's %s; bind it to vfio-pci", driver);
}

static bool open_pci(const char *name, struct buffer *error)
{
    struct rte_pci_addr parsed;
    char address[PCI_PRI_STR_SIZE + 8], path[sizeof address + 32];
    if (rte_pci_addr_parse(name, &parsed) != 0)
        return device_fail(error, "that is not a PCI address");
    rte_pci_device_name(&parsed, address, sizeof address);
    (void)snprintf(path, sizeof path, "/sys/bus/pci/devices/%s", address);
    if (access(path, F_OK) != 0)
        return device_fail(error, "there is no such PCI device");
    if (!eal_start_for_pci(address, error)) {
        buffer_printf(error, "; a PCI device takes root and free hugepages");
        return false;
    }
    char target[PATH_MAX];
    const char *driver = read_driver(path, target);
    port_id = (uint16_t)rte_eth_find_next(0);
    if (port_id == RTE_MAX_ETHPORTS)
        return explain_missing_port(driver, error);
    rte_eth_dev_callback_register(port_id, RTE_ETH_EVENT_INTR_RESET, on_reset_event, NULL);
    /* RX interrupts serve only to wake sleeping lcores. uio has no per-queue interrupts, and a
     * driver that lacks them fails to start. */
    interrupts_wanted = !strstr(driver, "uio");
    device.counts_interrupts = strstr(driver, "vfio");
    if (start(true, error))
        return true;
    if (!interrupts_wanted)
        return false;
    interrupts_wanted = false;
    rte_eth_dev_stop(port_id);
    return start(true, error);
}

const struct device_kind pci_kind = {
    .prefix = "", .open = open_pci, .reset = reset, .has_interrupts = true};
