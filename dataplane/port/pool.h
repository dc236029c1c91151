/* Pools of packet buffers. The stack keeps no frame beyond a turn, so a pool that covers the
 * device's rings, the rings between cores and one turn of each core cannot run dry. */
#pragma once

#include "dataplane/port/dpdk.h"

struct pool_shape {
    unsigned device_buffers; /* the most that the driver holds at once */
    unsigned frame_max;
    bool for_sending; /* never received into, so never passed between cores */
    bool page_each;   /* ordinary memory only: no buffer crosses a page */
};

/* On hugepages, near that NUMA node if it has any. NULL on failure. */
struct rte_mempool *pool_create_for_dma(const struct pool_shape *shape, int node);
/* The same in one run of ordinary memory without gaps, as AF_XDP needs it. */
struct rte_mempool *pool_create_plain(const struct pool_shape *shape, int node);

void pool_destroy(struct rte_mempool *pool);
void pools_destroy(void);
void pools_count(unsigned *buffers, unsigned *in_use);
