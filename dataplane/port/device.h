/* What the files of this folder share: the open device, and the kinds that it can be of.
 *
 * The main thread fills `device` in before any lane opens. After that only the fields that say so
 * change. */
#pragma once

#include "dataplane/port/dpdk.h"
#include "dataplane/port/port.h"

enum {
    QUEUES_MAX = CORES_MAX,
    RECEIVE_BURST = 64,
    SEND_BURST = 64,
    INBOX_FRAMES = 1024,
    VLAN_TAG_LENGTH = 4,
    /* Within what every driver takes in one descriptor. */
    SEGMENTATION_MAX = 15 * 1024,
};

/* A receive queue and a send queue of the same number. Core `index % core_count` receives from
 * it, and every core whose number is `index` modulo the queue count sends through it. */
struct port_queue {
    uint16_t port_id, number;
    int descriptor; /* readable when frames wait; -1 if the driver has none */
    struct rte_mempool *pool;
    struct rte_mempool *large_pool; /* for frames that the device cuts up, or NULL */
    bool sending;                   /* a lock, if several cores send */
} CACHE_ALIGNED;

struct device_kind {
    const char *prefix; /* of the device's name; what follows is the `target` */
    /* Starts the EAL and the device, and fills in the queues. */
    bool (*open)(const char *target, struct buffer *error);
    /* The rest are optional. */
    bool (*link_is_up)(void); /* for drivers that do not know */
    bool (*reset)(struct buffer *error);
    void (*before_close)(void);
    bool has_interrupts; /* a queue's descriptor works only while they are turned on */
    /* It returns them only when asked to send, if only nothing, and not while the link is down. */
    bool holds_sent_buffers;
    unsigned buffers_kept; /* per queue: those that the driver never gives back */
};

extern const struct device_kind af_packet_kind, af_xdp_kind, memif_kind, pci_kind;

struct device {
    struct port_config config;
    const struct device_kind *kind;
    struct port_status status; /* the part that is settled at the start */
    unsigned inbox_frames;
    unsigned queue_count;
    struct port_queue queues[QUEUES_MAX];
    /* The queues' descriptors count interrupts, and are for us to read. Others are the driver's:
     * mlx5 raises no further interrupt unless it has read the last one itself. */
    bool counts_interrupts;
    bool link_up;         /* changes */
    unsigned link_ups;    /* changes: how often the link has come up */
    unsigned pause_epoch; /* changes: while it is odd, no lane calls the driver */
};

extern struct device device;

/* The longest frame on the wire, without its CRC. */
static inline unsigned device_frame_max(void)
{
    return (unsigned)device.config.mtu + RTE_ETHER_HDR_LEN + VLAN_TAG_LENGTH;
}

/* Sets `error`, and adds what DPDK has complained of since the last call. Returns false. */
PRINTF_LIKE(2, 3) bool device_fail(struct buffer *error, const char *format, ...);

/* Any one thread but a polling core may keep the lanes out of the driver for a while. */
void lanes_pause(void);
void lanes_resume(void);

/* For port_open and port_close: the rings between the cores. */
MUST_CHECK bool lanes_create(struct buffer *error);
void lanes_destroy(void);
