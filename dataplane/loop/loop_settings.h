/* The settings of the network and the polling cores, as parsed. All but `keepalive_s` are fixed
 * once the server runs. */
#pragma once

#include "dataplane/port/port.h"

struct loop_settings {
    int64_t port, backlog, keepalive_s;
    char *bind;
    char *device; /* empty for none */
    uint32_t address, gateway;
    uint8_t prefix_length;
    int64_t vlan, mtu, offloads;
    unsigned core_count;
    int cpus[CORES_MAX]; /* or CPU_ANY */
};

extern struct loop_settings loop_settings;

/* Checks that the settings are consistent with each other. It also tells core/runtime/numa_node.h
 * which CPUs the cores will run on. */
MUST_CHECK bool loop_settings_check(struct buffer *error);

struct port_config loop_settings_port(void (*wake)(unsigned core));
/* Returns the stack's configuration. The port must be open. Each call generates a new secret. */
struct stack_config loop_settings_network(void);

/* These convert between dotted IPv4 text, such as "198.18.0.1", and host byte order. */
MUST_CHECK bool parse_address(struct bytes text, uint32_t *address);
void format_address(struct buffer *out, uint32_t address);
