/* Mempools of mbufs. The stack keeps no frame beyond one loop iteration, so a mempool cannot run
 * out if it covers the device's rings, the handoff rings and one iteration of each lcore. */
#pragma once

#include "dataplane/port/dpdk.h"

struct pool_shape {
    unsigned device_buffers; /* the most mbufs that the driver holds at once */
    unsigned frame_max;
    bool for_sending; /* TX only, so its mbufs never enter a handoff ring */
    bool page_each;   /* ordinary memory only: no buffer crosses a page */
};

/* Creates a mempool on hugepages, on that NUMA node if it has any. Returns NULL on failure. */
struct rte_mempool *pool_create_for_dma(const struct pool_shape *shape, int node);
/* Creates a mempool in one contiguous range of ordinary memory, as AF_XDP needs. Returns NULL on
 * failure. */
struct rte_mempool *pool_create_plain(const struct pool_shape *shape, int node);

void pool_destroy(struct rte_mempool *pool);
void pools_destroy(void);
void pools_count(unsigned *buffers, unsigned *in_use);
