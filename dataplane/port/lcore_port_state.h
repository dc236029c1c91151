/* The per-lcore state that lcore_port.c, lcore_rx.c and lcore_tx.c share. */
#pragma once

#include "core/base/annotation.h"
#include "dataplane/port/device.h"
#include "dataplane/port/lcore_port.h"

enum { RX_MBUFS_MAX = 2 * RX_BURST, LCORE_WAIT_US = 50 };

struct lcore_port {
    unsigned core;
    struct port_queue *tx_queue;
    bool shares_tx_queue, paused, interrupts_on;
    unsigned next_queue; /* the next RX queue to poll */
    unsigned link_epoch;
    unsigned waits_left; /* TX retries left; nonzero only while closing */
    uint64_t now_ns, stalled_since_ns;
    unsigned rx_count, tx_count;
    struct rte_mbuf *rx_mbufs[RX_MBUFS_MAX];
    struct rte_mbuf *tx_mbufs[TX_BURST];
    uint8_t large_frame[]; /* for the segmenter, if there is one */
};

/* The part of each lcore that other threads see. */
struct lcore_shared {
    struct rte_ring *handoff_ring;
    bool open;
    unsigned pause_epoch; /* the last epoch that the lcore has acknowledged */
} CACHE_ALIGNED;

extern struct lcore_shared lcore_shared[CORES_MAX];

/* Tells ThreadSanitizer that these mbufs may pass to another lcore through their mempool, which
 * happens inside DPDK's uninstrumented libraries. */
static inline void mbufs_annotate_release(struct rte_mbuf **mbufs, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        HAPPENS_BEFORE(mbufs[i]);
}

static inline void mbufs_free(struct rte_mbuf **mbufs, unsigned count)
{
    mbufs_annotate_release(mbufs, count);
    rte_pktmbuf_free_bulk(mbufs, count);
}

/* Enables or disables the RX interrupt. A device with interrupts has at most one queue per
 * lcore. */
void lcore_port_set_interrupts(struct lcore_port *lcore, bool on);

static inline void lcore_port_disable_interrupts(struct lcore_port *lcore)
{
    if (unlikely(lcore->interrupts_on))
        lcore_port_set_interrupts(lcore, false);
}

static inline void lcore_port_acknowledge_pause(struct lcore_port *lcore)
{
    unsigned epoch = __atomic_load_n(&device.pause_epoch, __ATOMIC_SEQ_CST);
    lcore->paused = epoch & 1;
    if (unlikely(epoch != lcore_shared[lcore->core].pause_epoch)) {
        lcore_port_disable_interrupts(lcore);
        STORE_RELEASE(lcore_shared[lcore->core].pause_epoch, epoch);
    }
}

/* Makes the driver free the mbufs of completed transmissions. If it held the whole mempool, nothing
 * could be sent or received, so no later TX burst would free them. */
void lcore_port_reclaim_tx_mbufs(struct lcore_port *lcore);
