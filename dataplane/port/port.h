/* The DPDK port, as the main thread sees it. A process has at most one.
 *
 * port_open starts DPDK and the device. Each polling core then uses the port through lcore_port.h,
 * while the main thread calls port_housekeeping. */
#pragma once

#include "core/base/buffer.h"
#include "dataplane/net/link.h"

enum { PORT_HOUSEKEEPING_INTERVAL_MS = 100, PORT_MTU_MIN = 576, CPU_ANY = -1 };

struct port_config {
    const char *device; /* a PCI address, af_xdp:IFACE, af_packet:IFACE or memif:SOCKET */
    uint16_t mtu;
    bool tagged;       /* frames carry a VLAN tag */
    bool offloads;     /* use the offloads that the device supports */
    bool memif_client; /* connect to the socket, instead of listening on it */
    unsigned core_count;
    void (*wake)(unsigned core); /* ends that core's current or next idle sleep */
};

struct port_status {
    const char *driver;
    uint8_t mac[MAC_LENGTH];
    bool link_up;
    uint32_t speed_mbps; /* 0 if unknown */
    unsigned queue_count;
    bool rss;                  /* the device's RSS agrees with steering.h */
    bool wakes_cores;          /* an arriving frame wakes a sleeping core */
    bool checks_received;      /* the device verifies checksums */
    uint16_t offloads;         /* as in stack_config */
    uint32_t segmentation_max; /* as in stack_config */
    unsigned buffers, buffers_in_use;
    uint64_t missed, receive_errors, send_errors, out_of_buffers; /* the device's own counters */
};

/* Returns NULL if `name` is a well-formed device name, or else an error message. */
const char *port_check_name(struct bytes name);

/* What `config` points at must outlive the port. On failure `error` gives the cause. */
MUST_CHECK bool port_open(const struct port_config *config, struct buffer *error);
/* Closes the device, once every lcore has closed. Returns false if mbufs have leaked. */
bool port_close(void);

/* Follows the link and its MTU, runs the driver's timers, and resets a device that has asked for
 * it. */
void port_housekeeping(void);
/* Returns NULL, or the reason why this process can never use the device again. */
const char *port_failure(void);
/* Makes the next port_housekeeping reset the device; connections survive the reset. Any thread may
 * call this. Returns false if this kind of device cannot be reset. */
bool port_request_reset(void);

void port_read_status(struct port_status *status);
/* Fills in what depends on the device: the MAC address, the MTU and the offloads. */
void port_describe(struct stack_config *config);
