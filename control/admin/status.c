/* The admin requests about the server as a whole and its device. */
#include <unistd.h>

#include "control/admin/admin.h"
#include "core/server/server.h"
#include "core/stats/metric.h"
#include "dataplane/loop/loop_settings.h"
#include "dataplane/port/port.h"

static json_int_t on_core(const char *name, unsigned core)
{
    const struct metric *metric = metric_find(name);
    assert(metric);
    return metric_on_core(metric, core);
}

static json_t *describe_core(unsigned core)
{
    int cpu = loop_settings.cpus[core];
    return json_pack(
        "{s:i, s:o, s:I, s:I, s:I, s:I, s:I, s:I, s:I}", "core", (int)core, "cpu",
        cpu == CPU_ANY ? json_null() : json_integer(cpu), "packets_in",
        on_core("packets_received", core), "packets_out", on_core("packets_sent", core),
        "packets_passed_on", on_core("packets_passed_on", core), "connections",
        on_core("connected_clients", core), "requests", on_core("total_commands_processed", core),
        "keys", (json_int_t)server_keys_on_core(core), "busy_ms",
        on_core("core_busy_ns", core) / (json_int_t)NS_PER_MS);
}

static json_t *describe_device(void)
{
    if (!loop_settings.device[0])
        return json_null();
    struct port_status port;
    port_read_status(&port);
    struct buffer address = {0};
    format_address(&address, loop_settings.address);
    const uint8_t *mac = port.mac;
    json_t *device = json_pack(
        "{s:s, s:s, s:s, s:o, s:o, s:o, s:i, s:i, s:b, s:b, s:b, s:b, s:i, s:i, s:I}", "name",
        loop_settings.device, "driver", port.driver, "link", port.link_up ? "up" : "down",
        "speed_mbps", port.speed_mbps ? json_integer(port.speed_mbps) : json_null(), "mac",
        json_sprintf("%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2], mac[3], mac[4],
                     mac[5]),
        "address", json_sprintf("%s/%u", buffer_string(&address), loop_settings.prefix_length),
        "mtu", (int)loop_settings.mtu, "queues", (int)port.queue_count, "rss", port.rss,
        "wakes_cores", port.wakes_cores, "checksum_offload", port.offloads != 0,
        "segmentation_offload", port.segmentation_max != 0, "buffers", (int)port.buffers,
        "buffers_in_use", (int)port.buffers_in_use, "missed", (json_int_t)port.missed);
    buffer_free(&address);
    return device;
}

static json_t *handle_status(const json_t *request, struct buffer *error)
{
    (void)request, (void)error;
    json_t *cores = json_array();
    for (unsigned core = 0; core < loop_settings.core_count; core++)
        json_array_append_new(cores, describe_core(core));
    return json_pack("{s:s, s:i, s:i, s:s, s:o, s:o}", "version", MAYFLY_VERSION, "pid", getpid(),
                     "port", (int)loop_settings.port, "bind", loop_settings.bind, "device",
                     describe_device(), "cores", cores);
}

static json_t *handle_port_reset(const json_t *request, struct buffer *error)
{
    (void)request;
    if (!port_request_reset()) {
        buffer_printf(error, "only a PCI device can be reset");
        return NULL;
    }
    port_tend();
    return describe_device();
}

static const struct admin_request requests[] = {
    {"status", handle_status},
    {"port reset", handle_port_reset},
};
REGISTER_ADMIN_REQUESTS(requests)
