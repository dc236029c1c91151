#include "dataplane/loop/loop_settings.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/cpu_list.h"
#include "core/base/number.h"
#include "core/runtime/numa_node.h"
#include "core/runtime/settings/setting.h"
#include "dataplane/socket/bind.h"

enum {
    ADDRESS_BITS = 32,
    VLAN_MAX = 4094,
    MTU_MAX = 9600,
    /* The limit on TCP connections for the whole server. Users meet `maxclients` first; this limit
     * also covers connections that are still closing. */
    CONNECTIONS_MAX = 4 * 1024 * 1024,
};

struct loop_settings loop_settings;

bool parse_address(struct bytes text, uint32_t *address)
{
    char string[INET_ADDRSTRLEN];
    struct in_addr parsed;
    (void)snprintf(string, sizeof string, "%.*s", BYTES_SHOWN(text, sizeof string - 1));
    if (strlen(string) != text.length || inet_pton(AF_INET, string, &parsed) != 1)
        return false;
    *address = ntohl(parsed.s_addr);
    return true;
}

void format_address(struct buffer *out, uint32_t address)
{
    char string[INET_ADDRSTRLEN];
    inet_ntop(AF_INET, &(struct in_addr){htonl(address)}, string, sizeof string);
    buffer_append(out, bytes_of(string));
}

static uint32_t host_bits(int64_t prefix_length)
{
    return (uint32_t)((uint64_t)UINT32_MAX >> prefix_length);
}

static const char *parse_own_address(struct bytes value)
{
    uint32_t address = 0;
    int64_t prefix_length = 0;
    if (value.length) {
        if (!parse_address(bytes_take_until(&value, "/"), &address) ||
            !parse_integer(value, &prefix_length) || prefix_length < 1 ||
            prefix_length > ADDRESS_BITS)
            return "expected an IPv4 address and its prefix length, such as 198.18.0.1/24";
        uint32_t hosts = host_bits(prefix_length), own = address & hosts;
        if (!address || address >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET ||
            address >= INADDR_UNSPEC_GROUP || (hosts > 1 && (own == 0 || own == hosts)))
            return "a host cannot have that address";
    }
    loop_settings.address = address;
    loop_settings.prefix_length = (uint8_t)prefix_length;
    return NULL;
}

static void format_own_address(struct buffer *out)
{
    if (!loop_settings.address)
        return;
    format_address(out, loop_settings.address);
    buffer_printf(out, "/%u", loop_settings.prefix_length);
}

static const char *parse_gateway(struct bytes value)
{
    uint32_t address = 0;
    if (value.length && !parse_address(value, &address))
        return "expected an IPv4 address";
    loop_settings.gateway = address;
    return NULL;
}

static void format_gateway(struct buffer *out)
{
    if (loop_settings.gateway)
        format_address(out, loop_settings.gateway);
}

static const char *check_device(struct bytes value)
{
    return value.length ? port_check_name(value) : NULL;
}

static const char *parse_cores(struct bytes value)
{
    int cpus[CORES_MAX] = {CPU_ANY};
    size_t count;
    enum cpu_list_result result = cpu_list_parse(value, cpus, CORES_MAX, &count);
    if (result != CPU_LIST_OK)
        return result == CPU_LIST_TOO_LONG ? "there can be 128 cores at most"
                                           : "expected a list of CPUs, such as 2,4-7";
    memcpy(loop_settings.cpus, cpus, sizeof cpus);
    loop_settings.core_count = (unsigned)MAX(count, 1U);
    return NULL;
}
_Static_assert(CORES_MAX == 128, "parse_cores names the limit");

static void format_cores(struct buffer *out)
{
    for (unsigned i = 0; i < loop_settings.core_count && loop_settings.cpus[i] != CPU_ANY; i++)
        buffer_printf(out, "%s%d", i ? "," : "", loop_settings.cpus[i]);
}

enum { FIXED = SETTING_AT_START | SETTING_PROTECTED };

static const struct setting settings[] = {
    {.name = "port",
     .type = SETTING_INTEGER,
     .flags = FIXED,
     .number = &loop_settings.port,
     .initial = "6379",
     .max = UINT16_MAX,
     .help = "The TCP port, on the dataplane address and on each address of `bind`; 0 for none."},
    {.name = "bind",
     .type = SETTING_TEXT,
     .flags = FIXED | SETTING_WORDS,
     .text = &loop_settings.bind,
     .initial = "127.0.0.1",
     .parse = bind_check,
     .help = "IPv4 addresses to serve through kernel sockets; * for all, \"\" for none. One that "
             "starts with - is skipped if the machine lacks it."},
    {.name = "tcp-backlog",
     .type = SETTING_INTEGER,
     .flags = FIXED,
     .number = &loop_settings.backlog,
     .initial = "511",
     .max = INT32_MAX,
     .help = "Connections that may wait to be accepted, on kernel sockets."},
    {.name = "tcp-keepalive",
     .type = SETTING_INTEGER,
     .number = &loop_settings.keepalive_s,
     .initial = "300",
     .max = INT32_MAX,
     .help = "Seconds of silence after which a peer is probed; 0 for never."},
    {.name = "dataplane-device",
     .type = SETTING_TEXT,
     .flags = FIXED,
     .text = &loop_settings.device,
     .initial = "",
     .parse = check_device,
     .help = "A PCI address, af_xdp:IFACE, af_packet:IFACE or memif:SOCKET. Without one, only "
             "kernel sockets are served."},
    {.name = "dataplane-address",
     .type = SETTING_CUSTOM,
     .flags = FIXED,
     .initial = "",
     .parse = parse_own_address,
     .format = format_own_address,
     .help = "The IPv4 address on the device, with its prefix length: 198.18.0.1/24."},
    {.name = "dataplane-gateway",
     .type = SETTING_CUSTOM,
     .flags = FIXED,
     .initial = "",
     .parse = parse_gateway,
     .format = format_gateway,
     .help = "The router to other subnets. Without one, only the device's subnet is served."},
    {.name = "dataplane-vlan",
     .type = SETTING_INTEGER,
     .flags = FIXED,
     .number = &loop_settings.vlan,
     .initial = "0",
     .max = VLAN_MAX,
     .help = "The 802.1Q VLAN to send and receive on; 0 for untagged frames."},
    {.name = "dataplane-mtu",
     .type = SETTING_INTEGER,
     .flags = FIXED,
     .number = &loop_settings.mtu,
     .initial = "1500",
     .min = PORT_MTU_MIN,
     .max = MTU_MAX,
     .help = "The largest IP packet on the device, in bytes."},
    {.name = "dataplane-offloads",
     .type = SETTING_BOOLEAN,
     .flags = FIXED,
     .number = &loop_settings.offloads,
     .initial = "yes",
     .help = "Whether to leave checksums and segmentation to a NIC that can do them."},
    {.name = "cores",
     .type = SETTING_CUSTOM,
     .flags = FIXED | SETTING_WORDS,
     .initial = "",
     .parse = parse_cores,
     .format = format_cores,
     .help = "A list of CPUs, such as 2,4-7, with a polling core pinned to each entry. Without it, "
             "one core runs on any CPU that the process may use."},
};
REGISTER_SETTINGS(settings)

static const char *find_conflict(void)
{
    const struct loop_settings *given = &loop_settings;
    if (!given->device[0])
        return given->address ? "dataplane-address needs a dataplane-device" : NULL;
    if (!given->address)
        return "dataplane-device needs a dataplane-address, such as 198.18.0.1/24";
    if (given->gateway && (given->gateway == given->address ||
                           ((given->gateway ^ given->address) & ~host_bits(given->prefix_length))))
        return "dataplane-gateway must be another host on the subnet of dataplane-address";
    return NULL;
}

bool loop_settings_check(struct buffer *error)
{
    for (unsigned core = 0; core < loop_settings.core_count; core++)
        if (loop_settings.cpus[core] != CPU_ANY)
            numa_pin_core(core, loop_settings.cpus[core]);
    const char *conflict = find_conflict();
    if (conflict)
        buffer_printf(error, "%s", conflict);
    return !conflict;
}

struct port_config loop_settings_port(void (*wake)(unsigned core))
{
    return (struct port_config){
        .device = loop_settings.device,
        .mtu = (uint16_t)loop_settings.mtu,
        .tagged = loop_settings.vlan != 0,
        .offloads = loop_settings.offloads,
        .core_count = loop_settings.core_count,
        .wake = wake,
    };
}

struct stack_config loop_settings_network(void)
{
    struct stack_config network = {
        .address = loop_settings.address,
        .gateway = loop_settings.gateway,
        .prefix_length = loop_settings.prefix_length,
        .vlan = (uint16_t)loop_settings.vlan,
        .connections_max = CONNECTIONS_MAX / loop_settings.core_count,
    };
    port_describe(&network);
    arc4random_buf(network.secret, sizeof network.secret);
    return network;
}
