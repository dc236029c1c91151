/* Opens and closes each lcore's access to the port, pauses the lcores, and controls RX
 * interrupts. */
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "core/base/memory.h"
#include "core/runtime/numa_node.h"
#include "dataplane/port/lcore_port_state.h"
#include "dataplane/port/segmenter.h"

enum { LAST_SEND_WAITS = 10000 };

struct lcore_shared lcore_shared[CORES_MAX];

bool lcore_ports_create(struct buffer *error)
{
    for (unsigned core = 0; device.config.core_count > 1 && core < device.config.core_count;
         core++) {
        char name[RTE_RING_NAMESIZE];
        (void)snprintf(name, sizeof name, "handoff%u", core);
        int nodes[] = {numa_of_core(core), SOCKET_ID_ANY};
        for (size_t i = 0; !lcore_shared[core].handoff_ring && i < ARRAY_COUNT(nodes); i++)
            lcore_shared[core].handoff_ring = rte_ring_create(
                name, device.handoff_ring_size, nodes[i], RING_F_SC_DEQ | RING_F_EXACT_SZ);
        if (!lcore_shared[core].handoff_ring)
            return device_fail(error, "there is no memory for the rings between cores");
    }
    return true;
}

void lcore_ports_destroy(void)
{
    for (unsigned core = 0; core < CORES_MAX && lcore_shared[core].handoff_ring; core++) {
        void *buffer;
        while (rte_ring_dequeue(lcore_shared[core].handoff_ring, &buffer) == 0)
            rte_pktmbuf_free(buffer);
        rte_ring_free(lcore_shared[core].handoff_ring);
        lcore_shared[core].handoff_ring = NULL;
    }
}

void lcore_ports_pause(void)
{
    unsigned epoch = __atomic_add_fetch(&device.pause_epoch, 1, __ATOMIC_SEQ_CST);
    for (unsigned core = 0; core < device.config.core_count; core++) {
        while (__atomic_load_n(&lcore_shared[core].open, __ATOMIC_SEQ_CST) &&
               LOAD_ACQUIRE(lcore_shared[core].pause_epoch) != epoch) {
            device.config.wake(core);
            usleep(LCORE_WAIT_US);
        }
    }
}

void lcore_ports_resume(void)
{
    __atomic_add_fetch(&device.pause_epoch, 1, __ATOMIC_SEQ_CST);
}

struct lcore_port *lcore_port_open(unsigned core)
{
    struct lcore_port *lcore = memory_zalloc(
        MEMORY_BUFFERS, sizeof *lcore + (segmenter_is_open() ? SEGMENTER_FRAME_MAX : 0));
    if (!lcore)
        return NULL;
    /* Registering gives the thread its per-lcore mempool caches. If that fails, allocation is only
     * slower. */
    (void)rte_thread_register();
    unsigned queue = core % device.queue_count;
    lcore->core = lcore->next_queue = core;
    lcore->tx_queue = &device.queues[queue];
    lcore->shares_tx_queue = queue + device.queue_count < device.config.core_count;
    __atomic_store_n(&lcore_shared[core].open, true, __ATOMIC_SEQ_CST);
    lcore_port_acknowledge_pause(lcore);
    return lcore;
}

void lcore_port_begin_closing(struct lcore_port *lcore)
{
    lcore->waits_left = LAST_SEND_WAITS;
}

void lcore_port_close(struct lcore_port *lcore)
{
    while (!lcore_port_send(lcore) && lcore->waits_left && LOAD_RELAXED(device.link_up))
        continue;
    lcore_port_release(lcore);
    lcore_port_disable_interrupts(lcore);
    mbufs_free(lcore->tx_mbufs, lcore->tx_count);
    STORE_RELEASE(lcore_shared[lcore->core].open, false);
    rte_thread_unregister();
    memory_free(MEMORY_BUFFERS, lcore);
}

/* Some drivers (ixgbe) keep one mask for all queues, and would lose one of two changes to it. */
void lcore_port_set_interrupts(struct lcore_port *lcore, bool on)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const struct port_queue *queue = &device.queues[lcore->core];
    pthread_mutex_lock(&lock);
    lcore->interrupts_on = on && rte_eth_dev_rx_intr_enable(queue->port_id, queue->number) == 0;
    if (!on)
        rte_eth_dev_rx_intr_disable(queue->port_id, queue->number);
    pthread_mutex_unlock(&lock);
}

enum rx_wakeup lcore_port_begin_sleep(struct lcore_port *lcore, struct pollfd *watched,
                                      unsigned *count)
{
    *count = 0;
    for (unsigned i = lcore->core; i < device.queue_count; i += device.config.core_count) {
        if (lcore->paused || device.queues[i].descriptor < 0)
            return RX_WAKEUP_TIMER;
        watched[(*count)++] = (struct pollfd){.fd = device.queues[i].descriptor, .events = POLLIN};
    }
    if (!*count || !device.kind->has_interrupts || lcore->interrupts_on)
        return RX_WAKEUP_EVENT;
    if (device.counts_interrupts)
        /* Clear the count of earlier interrupts. */
        eventfd_read(device.queues[lcore->core].descriptor, &(eventfd_t){0});
    lcore_port_set_interrupts(lcore, true);
    return lcore->interrupts_on ? RX_WAKEUP_POLL_AGAIN : RX_WAKEUP_TIMER;
}

void lcore_port_end_sleep(struct lcore_port *lcore)
{
    lcore_port_disable_interrupts(lcore);
}
