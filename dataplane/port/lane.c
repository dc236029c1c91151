/* Opening and closing the lanes, keeping them out of the driver, and their naps. */
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "core/base/memory.h"
#include "core/runtime/numa_node.h"
#include "dataplane/port/lane_state.h"
#include "dataplane/port/segmenter.h"

enum { LAST_SEND_WAITS = 10000 };

struct lane_post lane_posts[CORES_MAX];

bool lanes_create(struct buffer *error)
{
    for (unsigned core = 0; device.config.core_count > 1 && core < device.config.core_count;
         core++) {
        char name[RTE_RING_NAMESIZE];
        (void)snprintf(name, sizeof name, "inbox%u", core);
        int nodes[] = {numa_of_core(core), SOCKET_ID_ANY};
        for (size_t i = 0; !lane_posts[core].inbox && i < ARRAY_COUNT(nodes); i++)
            lane_posts[core].inbox = rte_ring_create(name, device.inbox_frames, nodes[i],
                                                     RING_F_SC_DEQ | RING_F_EXACT_SZ);
        if (!lane_posts[core].inbox)
            return device_fail(error, "there is no memory for the rings between cores");
    }
    return true;
}

void lanes_destroy(void)
{
    for (unsigned core = 0; core < CORES_MAX && lane_posts[core].inbox; core++) {
        void *buffer;
        while (rte_ring_dequeue(lane_posts[core].inbox, &buffer) == 0)
            rte_pktmbuf_free(buffer);
        rte_ring_free(lane_posts[core].inbox);
        lane_posts[core].inbox = NULL;
    }
}

void lanes_pause(void)
{
    unsigned epoch = __atomic_add_fetch(&device.pause_epoch, 1, __ATOMIC_SEQ_CST);
    for (unsigned core = 0; core < device.config.core_count; core++) {
        while (__atomic_load_n(&lane_posts[core].open, __ATOMIC_SEQ_CST) &&
               LOAD_ACQUIRE(lane_posts[core].pause_epoch) != epoch) {
            device.config.wake(core);
            usleep(LANE_WAIT_US);
        }
    }
}

void lanes_resume(void)
{
    __atomic_add_fetch(&device.pause_epoch, 1, __ATOMIC_SEQ_CST);
}

struct lane *lane_open(unsigned core)
{
    struct lane *lane = memory_zalloc(
        MEMORY_BUFFERS, sizeof *lane + (segmenter_is_open() ? SEGMENTER_FRAME_MAX : 0));
    if (!lane)
        return NULL;
    /* This gives the thread its caches in the pools. It works without them too, only slower. */
    (void)rte_thread_register();
    unsigned queue = core % device.queue_count;
    lane->core = lane->next_queue = core;
    lane->buffer_chain = &device.queues[queue];
    lane->shares_buffer_chain = queue + device.queue_count < device.config.core_count;
    __atomic_store_n(&lane_posts[core].open, true, __ATOMIC_SEQ_CST);
    lane_obey_pause(lane);
    return lane;
}

void lane_begin_closing(struct lane *lane)
{
    lane->waits_left = LAST_SEND_WAITS;
}

void lane_close(struct lane *lane)
{
    while (!lane_send(lane) && lane->waits_left && LOAD_RELAXED(device.link_up))
        continue;
    lane_release(lane);
    lane_turn_interrupts_off(lane);
    lane_free_buffers(lane->sending, lane->sending_count);
    STORE_RELEASE(lane_posts[lane->core].open, false);
    rte_thread_unregister();
    memory_free(MEMORY_BUFFERS, lane);
}

/* Some drivers (ixgbe) keep one mask for all queues, and would lose one of two changes to it. */
void lane_switch_interrupts(struct lane *lane, bool on)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const struct port_queue *queue = &device.queues[lane->core];
    pthread_mutex_lock(&lock);
    lane->interrupts_on = on && rte_eth_dev_rx_intr_enable(queue->port_id, queue->number) == 0;
    if (!on)
        rte_eth_dev_rx_intr_disable(queue->port_id, queue->number);
    pthread_mutex_unlock(&lock);
}

enum lane_nap lane_begin_nap(struct lane *lane, struct pollfd *watched, unsigned *count)
{
    *count = 0;
    for (unsigned i = lane->core; i < device.queue_count; i += device.config.core_count) {
        if (lane->paused || device.queues[i].descriptor < 0)
            return LANE_NAP_BLIND;
        watched[(*count)++] = (struct pollfd){.fd = device.queues[i].descriptor, .events = POLLIN};
    }
    if (!*count || !device.kind->has_interrupts || lane->interrupts_on)
        return LANE_NAP_WATCHED;
    if (device.counts_interrupts)
        eventfd_read(device.queues[lane->core].descriptor, &(eventfd_t){0}); /* earlier ones */
    lane_switch_interrupts(lane, true);
    return lane->interrupts_on ? LANE_NAP_NOT_YET : LANE_NAP_BLIND;
}

void lane_end_nap(struct lane *lane)
{
    lane_turn_interrupts_off(lane);
}
