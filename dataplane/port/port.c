#include "dataplane/port/port.h"

#include <rte_pci.h>
#include <rte_timer.h>
#include <sanitizer/lsan_interface.h>
#include <stdio.h>

#include "core/base/log.h"
#include "core/runtime/stats/metric.h"
#include "dataplane/port/device.h"
#include "dataplane/port/eal.h"
#include "dataplane/port/pool.h"
#include "dataplane/port/segmenter.h"
#include "dataplane/port/steering.h"

/* What the drivers allocate is pointed at from DPDK's memory, where LeakSanitizer does not look. */
#pragma weak __lsan_disable
#pragma weak __lsan_enable

enum { RESET_RETRY_TICKS = 10 };

METRIC(link_changes, "dataplane", METRIC_COUNTER, "Times that the link went up or down.")
METRIC(device_resets, "dataplane", METRIC_COUNTER, "Resets of the device that succeeded.")

struct device device;

static const struct device_kind *const kinds[] = {&af_xdp_kind, &af_packet_kind, &memif_kind};
static bool reset_wanted;
static const char *failure;
static unsigned ticks_until_retry; /* not 0 while a failed reset keeps the lcores paused */

bool device_fail(struct buffer *error, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    error->length = 0;
    buffer_vprintf(error, format, values);
    va_end(values);
    eal_take_error(error);
    return false;
}

static const struct device_kind *kind_of(struct bytes name)
{
    for (size_t i = 0; i < ARRAY_COUNT(kinds); i++) {
        size_t length = strlen(kinds[i]->prefix);
        if (name.length > length && strncasecmp(name.data, kinds[i]->prefix, length) == 0)
            return kinds[i];
    }
    return &pci_kind;
}

const char *port_check_name(struct bytes name)
{
    char text[PATH_MAX];
    struct rte_pci_addr address;
    (void)snprintf(text, sizeof text, "%.*s", BYTES_SHOWN(name, sizeof text - 1));
    if (strlen(text) != name.length ||
        (kind_of(name) == &pci_kind && rte_pci_addr_parse(text, &address) != 0))
        return "expected a PCI address, af_xdp:IFACE, af_packet:IFACE or memif:SOCKET";
    /* The driver would parse these characters as the start of further arguments. */
    return strpbrk(text, ",=[]") ? "a device's name cannot hold any of , = [ ]" : NULL;
}

static bool open_device(struct buffer *error)
{
    if (__lsan_disable)
        __lsan_disable();
    bool opened = device.kind->open(device.config.device + strlen(device.kind->prefix), error);
    if (__lsan_enable)
        __lsan_enable();
    return opened;
}

static bool read_identity(struct buffer *error)
{
    struct rte_eth_dev_info info;
    struct rte_ether_addr mac;
    if (rte_eth_dev_info_get(device.queues[0].port_id, &info) != 0 ||
        rte_eth_macaddr_get(device.queues[0].port_id, &mac) != 0)
        return device_fail(error, "its driver does not report its name and MAC address");
    memcpy(device.status.mac, mac.addr_bytes, MAC_LENGTH);
    device.status.driver = info.driver_name;
    device.status.queue_count = device.queue_count;
    return true;
}

static void close_ports(void)
{
    segmenter_close();
    if (device.kind->before_close)
        device.kind->before_close();
    for (uint16_t port_id = 0; port_id < RTE_MAX_ETHPORTS; port_id++) {
        if (!rte_eth_dev_is_valid_port(port_id))
            continue;
        rte_eth_dev_stop(port_id);
        rte_eth_dev_close(port_id);
    }
}

bool port_open(const struct port_config *config, struct buffer *error)
{
    device.config = *config;
    device.link_mtu = config->mtu;
    device.handoff_ring_size = HANDOFF_RING_SIZE;
    device.kind = kind_of(bytes_of(config->device));
    struct steering_plan plan;
    steering_propose(&plan, STEERING_TABLE_MAX, config->core_count);
    steering_adopt(&plan);

    struct buffer cause = {0};
    bool opened = open_device(&cause) && read_identity(&cause) && lcore_ports_create(&cause);
    if (opened) {
        port_housekeeping();
    } else {
        buffer_printf(error, "Cannot open %s: %s", config->device, buffer_string(&cause));
        device.queue_count = 0;
        close_ports();
    }
    buffer_free(&cause);
    return opened;
}

bool port_close(void)
{
    bool can_count = !device.kind->holds_sent_buffers || device.kind->link_is_up();
    close_ports();
    lcore_ports_destroy();
    unsigned buffers, in_use, kept = device.queue_count * device.kind->buffers_kept;
    pools_count(&buffers, &in_use);
    bool balanced = !can_count || in_use <= kept;
    if (!balanced)
        log_line(LOG_LEVEL_WARNING, "%u of %u packet buffers were not returned", in_use - kept,
                 buffers);
    pools_destroy();
    return balanced;
}

static struct rte_eth_link read_link(void)
{
    struct rte_eth_link link = {0};
    if (device.kind->link_is_up)
        link.link_status = device.kind->link_is_up();
    else if (ticks_until_retry || rte_eth_link_get_nowait(device.queues[0].port_id, &link) != 0)
        link.link_status = RTE_ETH_LINK_DOWN;
    return link;
}

static void advance_link_epoch(void)
{
    STORE_RELEASE(device.link_epoch, device.link_epoch + 1);
    for (unsigned core = 0; core < device.config.core_count; core++)
        device.config.wake(core);
}

static void set_link(bool up)
{
    if (up == device.link_up)
        return;
    log_line(up ? LOG_LEVEL_NOTICE : LOG_LEVEL_WARNING, "The link of %s is %s",
             device.config.device, up ? "up" : "down");
    metric_add(&link_changes, 1);
    STORE_RELAXED(device.link_up, up);
    if (up)
        advance_link_epoch();
}

static void follow_interface(void)
{
    unsigned mtu = MIN(device.kind->read_mtu(), (unsigned)device.config.mtu);
    if (device.kind->is_replaced()) {
        failure = "its interface was deleted and created again";
    } else if (mtu && mtu < PORT_MTU_MIN) {
        failure = "its interface's MTU was lowered below 576";
    } else if (mtu && mtu != device.link_mtu) {
        log_line(LOG_LEVEL_WARNING, "The MTU of %s is now %u%s", device.config.device, mtu,
                 mtu < device.link_mtu ? "; resetting the connections that use larger packets"
                                       : "");
        STORE_RELAXED(device.link_mtu, (uint16_t)mtu);
        advance_link_epoch();
    }
}

const char *port_failure(void)
{
    return failure;
}

static void reset_device(bool lcores_are_paused)
{
    struct buffer error = {0};
    set_link(false);
    if (!lcores_are_paused)
        lcore_ports_pause();
    if (device.kind->reset(&error)) {
        log_line(LOG_LEVEL_NOTICE, "%s has been reset", device.config.device);
        metric_add(&device_resets, 1);
        lcore_ports_resume();
    } else {
        log_line(LOG_LEVEL_WARNING, "Cannot reset %s, and will try again: %s", device.config.device,
                 buffer_string(&error));
        ticks_until_retry = RESET_RETRY_TICKS;
    }
    buffer_free(&error);
}

bool port_request_reset(void)
{
    if (!device.kind || !device.kind->reset)
        return false;
    STORE_RELAXED(reset_wanted, true);
    return true;
}

void port_housekeeping(void)
{
    rte_timer_manage(); /* ENA's watchdog runs on it */
    if (ticks_until_retry) {
        if (--ticks_until_retry == 0)
            reset_device(true);
    } else if (__atomic_exchange_n(&reset_wanted, false, __ATOMIC_RELAXED)) {
        reset_device(false);
    }
    if (device.kind->read_mtu)
        follow_interface();
    set_link(read_link().link_status);
}

void port_read_status(struct port_status *status)
{
    *status = device.status;
    struct rte_eth_link link = read_link();
    status->wakes_cores = device.queues[0].descriptor >= 0;
    status->link_up = link.link_status;
    if (device.kind == &pci_kind && link.link_speed != RTE_ETH_SPEED_NUM_UNKNOWN)
        status->speed_mbps = link.link_speed;
    pools_count(&status->buffers, &status->buffers_in_use);
    for (uint16_t port_id = 0; port_id < RTE_MAX_ETHPORTS; port_id++) {
        if (!rte_eth_dev_is_valid_port(port_id))
            continue;
        struct rte_eth_stats counters;
        if (ticks_until_retry || rte_eth_stats_get(port_id, &counters) != 0)
            continue;
        status->missed += counters.imissed;
        status->receive_errors += counters.ierrors;
        status->send_errors += counters.oerrors;
        status->out_of_buffers += counters.rx_nombuf;
    }
}

void port_describe(struct stack_config *config)
{
    memcpy(config->mac, device.status.mac, MAC_LENGTH);
    config->mtu = device.config.mtu;
    config->offloads = device.status.offloads;
    config->segmentation_max = device.status.segmentation_max;
    config->segmentation_min = segmenter_is_open() ? SEGMENTER_DATA_MIN : 0;
}
