#include "tests/unit/dataplane/pci/mock_nic.h"

#include <stdio.h>
#include <unistd.h>

#include "dataplane/port/eal.h"
#include "dataplane/port/lcore_port.h"
#include "dataplane/port/pool.h"
#include "dataplane/port/segmenter.h"

struct mock_nic mock_nic;
struct device device;
static struct rte_mempool pool;

int __wrap_access(const char *path, int mode);
ssize_t __wrap_readlink(const char *path, char *target, size_t size);

int __wrap_access(const char *path, int mode)
{
    (void)path, (void)mode;
    return 0;
}

ssize_t __wrap_readlink(const char *path, char *target, size_t size)
{
    (void)path;
    return snprintf(target, size, "../drivers/%s", mock_nic.kernel_driver);
}

/* Mocks of DPDK's ethdev calls. Any other call reaches the real library, which has no such port. */

uint16_t rte_eth_find_next(uint16_t port_id)
{
    return port_id;
}

int rte_eth_dev_socket_id(uint16_t port_id)
{
    (void)port_id;
    return SOCKET_ID_ANY;
}

int rte_eth_dev_info_get(uint16_t port_id, struct rte_eth_dev_info *dev_info)
{
    (void)port_id;
    *dev_info = (struct rte_eth_dev_info){.driver_name = "net_mock",
                                          .max_rx_queues = MOCK_QUEUES,
                                          .max_tx_queues = MOCK_QUEUES,
                                          .max_mtu = 9216,
                                          .flow_type_rss_offloads = RTE_ETH_RSS_NONFRAG_IPV4_TCP};
    return 0;
}

int rte_eth_dev_configure(uint16_t port_id, uint16_t nb_rx_queue, uint16_t nb_tx_queue,
                          const struct rte_eth_conf *eth_conf)
{
    (void)port_id, (void)nb_tx_queue, (void)eth_conf;
    if (mock_nic.wants_power_of_two && !rte_is_power_of_2(nb_rx_queue))
        return -EINVAL;
    mock_nic.queue_count = nb_rx_queue;
    return 0;
}

int rte_eth_dev_set_mtu(uint16_t port_id, uint16_t mtu)
{
    (void)port_id;
    if (mtu > mock_nic.mtu_max_in_truth)
        return -EINVAL;
    mock_nic.mtu = mtu;
    return 0;
}

int rte_eth_rx_queue_setup(uint16_t port_id, uint16_t rx_queue_id, uint16_t nb_rx_desc,
                           unsigned socket_id, const struct rte_eth_rxconf *rx_conf,
                           struct rte_mempool *mb_pool)
{
    (void)port_id, (void)nb_rx_desc, (void)socket_id, (void)mb_pool;
    mock_nic.drops_when_full[rx_queue_id] = rx_conf && rx_conf->rx_drop_en;
    return 0;
}

int rte_eth_tx_queue_setup(uint16_t port_id, uint16_t tx_queue_id, uint16_t nb_tx_desc,
                           unsigned socket_id, const struct rte_eth_txconf *tx_conf)
{
    (void)port_id, (void)tx_queue_id, (void)nb_tx_desc, (void)socket_id, (void)tx_conf;
    return 0;
}

int rte_eth_dev_start(uint16_t port_id)
{
    (void)port_id;
    return 0;
}

int rte_eth_dev_reset(uint16_t port_id)
{
    (void)port_id;
    mock_nic.queue_count = mock_nic.mtu = 0;
    return 0;
}

int rte_eth_dev_rx_intr_ctl_q_get_fd(uint16_t port_id, uint16_t queue_id)
{
    (void)port_id;
    return mock_nic.descriptors[mock_nic.has_one_interrupt ? 0 : queue_id];
}

static int change_mask(void)
{
    static bool is_changing;
    if (__atomic_exchange_n(&is_changing, true, __ATOMIC_SEQ_CST))
        STORE_RELAXED(mock_nic.has_lost_a_change, true);
    usleep(100); /* gives another core time to race */
    STORE_RELEASE(is_changing, false);
    return 0;
}

int rte_eth_dev_rx_intr_enable(uint16_t port_id, uint16_t queue_id)
{
    (void)port_id, (void)queue_id;
    return change_mask();
}

int rte_eth_dev_rx_intr_disable(uint16_t port_id, uint16_t queue_id)
{
    (void)port_id, (void)queue_id;
    return change_mask();
}

/* Stubs for the rest of dataplane/port */

bool device_fail(struct buffer *error, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    error->length = 0;
    buffer_vprintf(error, format, values);
    va_end(values);
    return false;
}

bool eal_start_for_pci(const char *address, struct buffer *error)
{
    (void)address, (void)error;
    return true;
}

struct rte_mempool *pool_create_for_dma(const struct pool_shape *shape, int node)
{
    (void)shape, (void)node;
    return &pool;
}

struct rte_mempool *pool_create_plain(const struct pool_shape *shape, int node)
{
    return pool_create_for_dma(shape, node);
}

bool port_request_reset(void)
{
    return true;
}

bool segmenter_is_open(void)
{
    return false;
}

bool lcore_port_send(struct lcore_port *lcore)
{
    (void)lcore;
    return true;
}

void lcore_port_release(struct lcore_port *lcore)
{
    (void)lcore;
}
