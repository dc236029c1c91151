/* The open device and the interface of each device kind, shared by the files of dataplane/port.
 *
 * The main thread fills in `device` before any lcore opens its port. After that, only the fields
 * marked "mutable" change. */
#pragma once

#include "dataplane/port/dpdk.h"
#include "dataplane/port/port.h"

enum {
    QUEUES_MAX = CORES_MAX,
    RX_BURST = 64,
    TX_BURST = 64,
    HANDOFF_RING_SIZE = 1024,
    VLAN_TAG_LENGTH = 4,
    /* The largest TSO frame, chosen to fit in one TX descriptor of every driver. */
    SEGMENTATION_MAX = 15 * 1024,
};

/* An RX queue and the TX queue with the same number. Core `index % core_count` polls the RX queue.
 * Every core whose number is `index` modulo the queue count uses the TX queue. */
struct port_queue {
    uint16_t port_id, number;
    int descriptor; /* readable when frames wait; -1 if the driver has none */
    struct rte_mempool *pool;
    struct rte_mempool *large_pool; /* mbufs for TSO frames, or NULL */
    bool tx_locked;                 /* a try-lock, used if lcores share the TX queue */
} CACHE_ALIGNED;

struct device_kind {
    const char *prefix; /* starts the device's name; the rest is the `target` */
    /* Starts the EAL and the device, and fills in the queues. */
    bool (*open)(const char *target, struct buffer *error);
    /* The remaining members are optional. */
    bool (*link_is_up)(void); /* for drivers that do not report the link */
    /* These two are for a kernel interface, which can be changed or replaced at any time. */
    unsigned (*read_mtu)(void); /* returns 0 if it is unknown */
    bool (*is_replaced)(void);
    bool (*reset)(struct buffer *error);
    void (*before_close)(void);
    bool has_interrupts; /* a queue's descriptor works only while they are turned on */
    /* The driver frees sent mbufs only during a TX burst, which may be empty, and never while the
     * link is down. */
    bool holds_sent_buffers;
    unsigned buffers_kept; /* mbufs per queue that the driver never frees */
};

extern const struct device_kind af_packet_kind, af_xdp_kind, memif_kind, pci_kind;

struct device {
    struct port_config config;
    const struct device_kind *kind;
    struct port_status status; /* the fields that are fixed at startup */
    unsigned handoff_ring_size;
    unsigned queue_count;
    struct port_queue queues[QUEUES_MAX];
    /* True if the queues' descriptors are interrupt counters that the lcore must read. Otherwise
     * only the driver may read them: mlx5 raises no further interrupt unless it has read the last
     * one itself. */
    bool counts_interrupts;
    bool link_up;         /* mutable */
    unsigned link_epoch;  /* mutable: advances when the link comes up or its MTU changes */
    uint16_t link_mtu;    /* mutable: at most config.mtu */
    unsigned pause_epoch; /* mutable: while it is odd, no lcore calls the driver */
};

extern struct device device;

/* The longest frame on the wire, without its CRC. */
static inline unsigned device_frame_max(void)
{
    return (unsigned)device.config.mtu + RTE_ETHER_HDR_LEN + VLAN_TAG_LENGTH;
}

/* Sets `error`, appends the first error that DPDK has logged since the last call, and returns
 * false. */
PRINTF_LIKE(2, 3) bool device_fail(struct buffer *error, const char *format, ...);

/* These stop and resume the lcores' calls into the driver. One thread at a time may use them, and
 * it must not be a polling core. */
void lcore_ports_pause(void);
void lcore_ports_resume(void);

/* These create and destroy the handoff rings between lcores, for port_open and port_close. */
MUST_CHECK bool lcore_ports_create(struct buffer *error);
void lcore_ports_destroy(void);
