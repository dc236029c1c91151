#include "dataplane/port/lane.h"

#include <unistd.h>

#include "core/base/annotation.h"
#include "core/base/memory.h"
#include "core/stats/metric.h"
#include "core/worker/node.h"
#include "dataplane/port/device.h"
#include "dataplane/port/segmenter.h"
#include "dataplane/port/steering.h"

enum {
    HELD_MAX = 2 * RECEIVE_BURST,
    PAUSE_POLL_US = 50,
    IPV4_HEADER_LENGTH = 20,
    LAST_SEND_WAITS = 10000
};
/* A device that takes nothing for this long is not merely busy. */
#define SEND_STALL_NS (20 * NS_PER_MS)

METRIC(packets_received, "dataplane", METRIC_COUNTER, "Frames given to the core's stack.")
METRIC(packets_sent, "dataplane", METRIC_COUNTER, "Frames that the device took for sending.")
METRIC(packets_passed_on, "dataplane", METRIC_COUNTER,
       "Frames that came in on another core's behalf.")
METRIC(packets_segmented, "dataplane", METRIC_COUNTER, "Large frames left to the device to cut up.")
METRIC(dropped_inbox_full, "dataplane", METRIC_COUNTER,
       "Frames dropped as their core was too far behind.")
METRIC(dropped_scattered, "dataplane", METRIC_COUNTER, "Frames dropped as too long for one buffer.")
METRIC(dropped_unsendable, "dataplane", METRIC_COUNTER, "Frames whose offloads the driver refused.")
METRIC(dropped_send_stalled, "dataplane", METRIC_COUNTER,
       "Frames dropped as the device was down or stuck.")
METRIC(packet_buffer_shortages, "dataplane", METRIC_COUNTER,
       "Times that sending waited for a packet buffer.")

struct lane {
    unsigned core;
    struct queue *send_queue;
    bool shares_send_queue, paused, interrupts_on;
    unsigned next_queue; /* to receive from */
    unsigned link_ups;
    unsigned waits_left; /* for the device to take frames; only a closing lane has any */
    uint64_t now_ns, stalled_since_ns;
    unsigned held_count, sending_count;
    struct rte_mbuf *held[HELD_MAX];
    struct rte_mbuf *sending[SEND_BURST];
    uint8_t large_frame[]; /* for the segmenter, if there is one */
};

/* The part of each lane that other threads see. */
static struct {
    struct rte_ring *inbox;
    bool open;
    unsigned pause_epoch; /* the last that the lane has obeyed */
} CACHE_ALIGNED shared[CORES_MAX];

/* A buffer goes back to its pool, and on to another core, within DPDK's libraries. */
static void note_given_up(struct rte_mbuf **buffers, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        HAPPENS_BEFORE(buffers[i]);
}

static void free_buffers(struct rte_mbuf **buffers, unsigned count)
{
    note_given_up(buffers, count);
    rte_pktmbuf_free_bulk(buffers, count);
}

bool lanes_create(struct buffer *error)
{
    for (unsigned core = 0; device.config.core_count > 1 && core < device.config.core_count;
         core++) {
        char name[RTE_RING_NAMESIZE];
        (void)snprintf(name, sizeof name, "inbox%u", core);
        int nodes[] = {node_of_core(core), SOCKET_ID_ANY};
        for (size_t i = 0; !shared[core].inbox && i < ARRAY_COUNT(nodes); i++)
            shared[core].inbox = rte_ring_create(name, device.inbox_frames, nodes[i],
                                                 RING_F_SC_DEQ | RING_F_EXACT_SZ);
        if (!shared[core].inbox)
            return device_fail(error, "there is no memory for the rings between cores");
    }
    return true;
}

void lanes_destroy(void)
{
    for (unsigned core = 0; core < CORES_MAX && shared[core].inbox; core++) {
        void *buffer;
        while (rte_ring_dequeue(shared[core].inbox, &buffer) == 0)
            rte_pktmbuf_free(buffer);
        rte_ring_free(shared[core].inbox);
        shared[core].inbox = NULL;
    }
}

void lanes_pause(void)
{
    unsigned epoch = __atomic_add_fetch(&device.pause_epoch, 1, __ATOMIC_SEQ_CST);
    for (unsigned core = 0; core < device.config.core_count; core++) {
        while (__atomic_load_n(&shared[core].open, __ATOMIC_SEQ_CST) &&
               LOAD_ACQUIRE(shared[core].pause_epoch) != epoch) {
            device.config.wake(core);
            usleep(PAUSE_POLL_US);
        }
    }
}

void lanes_resume(void)
{
    __atomic_add_fetch(&device.pause_epoch, 1, __ATOMIC_SEQ_CST);
}

/* A device with interrupts has at most one queue for each core. */
static void turn_interrupts_off(struct lane *lane)
{
    if (likely(!lane->interrupts_on))
        return;
    rte_eth_dev_rx_intr_disable(device.queues[lane->core].port_id,
                                device.queues[lane->core].number);
    lane->interrupts_on = false;
}

static void obey_pause(struct lane *lane)
{
    unsigned epoch = __atomic_load_n(&device.pause_epoch, __ATOMIC_SEQ_CST);
    lane->paused = epoch & 1;
    if (unlikely(epoch != shared[lane->core].pause_epoch)) {
        turn_interrupts_off(lane);
        STORE_RELEASE(shared[lane->core].pause_epoch, epoch);
    }
}

/* A core never waits for a shared queue: it keeps its frames and tries again. */
static bool take_send_queue(struct lane *lane)
{
    return likely(!lane->paused) &&
           !(lane->shares_send_queue &&
             __atomic_exchange_n(&lane->send_queue->sending, true, __ATOMIC_ACQUIRE));
}

static void give_send_queue(struct lane *lane)
{
    if (lane->shares_send_queue)
        STORE_RELEASE(lane->send_queue->sending, false);
}

/* With the whole pool in the driver's hands nothing can be sent or received, so no send would ever
 * come to make it let go. */
static void collect_sent_buffers(struct lane *lane)
{
    if (!device.kind->holds_sent_buffers || !take_send_queue(lane))
        return;
    rte_eth_tx_burst(lane->send_queue->port_id, lane->send_queue->number, NULL, 0);
    give_send_queue(lane);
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
    lane->send_queue = &device.queues[queue];
    lane->shares_send_queue = queue + device.queue_count < device.config.core_count;
    __atomic_store_n(&shared[core].open, true, __ATOMIC_SEQ_CST);
    obey_pause(lane);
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
    turn_interrupts_off(lane);
    free_buffers(lane->sending, lane->sending_count);
    STORE_RELEASE(shared[lane->core].open, false);
    rte_thread_unregister();
    memory_free(MEMORY_BUFFERS, lane);
}

/* Receiving */

static struct frame frame_of(struct rte_mbuf *buffer)
{
    struct frame frame = {.data = rte_pktmbuf_mtod(buffer, uint8_t *), .length = buffer->data_len};
    /* Some drivers give their verdict unasked. */
    if (!device.status.checks_received)
        return frame;
    /* Each bit is set for "good", and for "not filled in, but the data is intact". Whatever else
     * the device says, the stack checks for itself. */
    if (buffer->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_GOOD)
        frame.flags |= FRAME_IP_CHECKSUM;
    if (buffer->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_GOOD)
        frame.flags |= FRAME_TCP_CHECKSUM;
    return frame;
}

static void pass_on(unsigned core, struct rte_mbuf **buffers, unsigned count)
{
    unsigned taken = rte_ring_mp_enqueue_burst(shared[core].inbox, (void **)buffers, count, NULL);
    device.config.wake(core);
    metric_add(&packets_passed_on, taken);
    if (unlikely(taken < count)) {
        metric_add(&dropped_inbox_full, count - taken);
        free_buffers(buffers + taken, count - taken);
    }
}

/* The core that is to have the frame. One that all need is passed to the others here. */
static unsigned route(const struct lane *lane, struct rte_mbuf *buffer)
{
    struct frame frame = frame_of(buffer);
    struct endpoint local, peer;
    enum frame_route way = frame_route(&frame, &local, &peer);
    if (likely(way == ROUTE_FLOW))
        return steering_owner(local, peer);
    if (way == ROUTE_HOST)
        return 0;
    rte_pktmbuf_refcnt_update(buffer, (int16_t)(device.config.core_count - 1));
    for (unsigned core = 0; core < device.config.core_count; core++)
        if (core != lane->core)
            pass_on(core, &buffer, 1);
    return lane->core;
}

/* Leaves this lane's frames at the front, and returns their number. The rest go to their owners,
 * in order and in one batch for each. */
static unsigned steer(const struct lane *lane, struct rte_mbuf **buffers, unsigned count)
{
    struct rte_mbuf *foreign[RECEIVE_BURST], *batch[RECEIVE_BURST];
    unsigned owners[RECEIVE_BURST], kept = 0, foreign_count = 0;
    for (unsigned i = 0; i < count; i++) {
        unsigned owner = route(lane, buffers[i]);
        if (owner == lane->core) {
            buffers[kept++] = buffers[i];
        } else {
            owners[foreign_count] = owner;
            foreign[foreign_count++] = buffers[i];
        }
    }
    while (foreign_count) {
        unsigned owner = owners[0], batch_count = 0, left = 0;
        for (unsigned i = 0; i < foreign_count; i++) {
            if (owners[i] == owner) {
                batch[batch_count++] = foreign[i];
            } else {
                owners[left] = owners[i];
                foreign[left++] = foreign[i];
            }
        }
        pass_on(owner, batch, batch_count);
        foreign_count = left;
    }
    return kept;
}

/* Takes a burst from the first of the lane's queues that has one, starting after the last. */
static unsigned receive_from_device(struct lane *lane, struct rte_mbuf **buffers)
{
    if (lane->core >= device.queue_count || unlikely(lane->paused))
        return 0;
    unsigned first = lane->next_queue, count;
    do {
        const struct queue *queue = &device.queues[lane->next_queue];
        count = rte_eth_rx_burst(queue->port_id, queue->number, buffers, RECEIVE_BURST);
        lane->next_queue += device.config.core_count;
        if (lane->next_queue >= device.queue_count)
            lane->next_queue = lane->core;
    } while (!count && lane->next_queue != first);
    for (unsigned i = 0; i < count; i++) {
        HAPPENS_AFTER(buffers[i]);
        /* Some NICs fill only part of a buffer before they go on to the next. */
        (void)!rte_pktmbuf_linearize(buffers[i]);
    }
    return count;
}

static void prefetch_frames(struct rte_mbuf **buffers, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        const char *data = rte_pktmbuf_mtod(buffers[i], const char *);
        rte_prefetch0(data);
        rte_prefetch0(data + CACHE_LINE);
    }
}

unsigned lane_receive(struct lane *lane, struct stack *stack, uint64_t now_ns)
{
    assert(lane->held_count == 0);
    lane->now_ns = now_ns;
    obey_pause(lane);
    unsigned link_ups = LOAD_ACQUIRE(device.link_ups);
    if (unlikely(link_ups != lane->link_ups)) {
        lane->link_ups = link_ups;
        collect_sent_buffers(lane);
        stack_announce(stack);
    }
    unsigned seen = receive_from_device(lane, lane->held), count = seen;
    if (seen)
        turn_interrupts_off(lane);
    prefetch_frames(lane->held, count);
    if (device.config.core_count > 1) {
        count = steer(lane, lane->held, count);
        unsigned passed = rte_ring_sc_dequeue_burst(
            shared[lane->core].inbox, (void **)(lane->held + count), RECEIVE_BURST, NULL);
        prefetch_frames(lane->held + count, passed);
        seen += passed;
        count += passed;
    }
    for (unsigned i = 0; i < count; i++) {
        struct frame frame = frame_of(lane->held[i]);
        if (likely(lane->held[i]->nb_segs == 1))
            stack_receive(stack, &frame);
        else
            metric_add(&dropped_scattered, 1);
    }
    lane->held_count = count;
    metric_add(&packets_received, count);
    return seen;
}

void lane_release(struct lane *lane)
{
    if (lane->held_count)
        free_buffers(lane->held, lane->held_count);
    lane->held_count = 0;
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
    const struct queue *queue = &device.queues[lane->core];
    (void)!read(queue->descriptor, (char[CACHE_LINE]){0}, CACHE_LINE); /* an earlier interrupt */
    lane->interrupts_on = rte_eth_dev_rx_intr_enable(queue->port_id, queue->number) == 0;
    return lane->interrupts_on ? LANE_NAP_NOT_YET : LANE_NAP_BLIND;
}

void lane_end_nap(struct lane *lane)
{
    turn_interrupts_off(lane);
}

/* Sending */

static unsigned send_to_device(struct lane *lane)
{
    const struct queue *queue = lane->send_queue;
    if (!take_send_queue(lane))
        return 0;
    note_given_up(lane->sending, lane->sending_count);
    unsigned sent = rte_eth_tx_burst(queue->port_id, queue->number, lane->sending,
                                     (uint16_t)lane->sending_count);
    give_send_queue(lane);
    metric_add(&packets_sent, sent);
    if (sent)
        lane->stalled_since_ns = 0;
    else if (!lane->stalled_since_ns)
        lane->stalled_since_ns = lane->now_ns;
    return sent;
}

static bool is_stalled(const struct lane *lane)
{
    if (lane->paused && !LOAD_RELAXED(device.link_up))
        return true;
    return lane->stalled_since_ns && lane->now_ns - lane->stalled_since_ns > SEND_STALL_NS;
}

bool lane_send(struct lane *lane)
{
    if (!lane->sending_count)
        return true;
    unsigned sent = send_to_device(lane);
    for (; unlikely(!sent && lane->waits_left) && LOAD_RELAXED(device.link_up);
         lane->waits_left--) {
        usleep(PAUSE_POLL_US);
        obey_pause(lane);
        sent = send_to_device(lane);
    }
    unsigned left = lane->sending_count - sent;
    if (unlikely(left) && is_stalled(lane)) {
        metric_add(&dropped_send_stalled, left);
        free_buffers(lane->sending + sent, left);
        left = 0;
    }
    for (unsigned i = 0; i < left; i++)
        lane->sending[i] = lane->sending[sent + i];
    lane->sending_count = left;
    return left == 0;
}

static bool allocate(void *context, struct frame *frame, uint32_t length)
{
    struct lane *lane = context;
    if (unlikely(frame->segment_size) && segmenter_is_open()) {
        frame->data = lane->large_frame;
        frame->buffer = NULL;
        return lane_send(lane); /* it must not overtake those that wait */
    }
    if (lane->sending_count == SEND_BURST && !lane_send(lane) && lane->sending_count == SEND_BURST)
        return false;
    const struct queue *queue = lane->send_queue;
    struct rte_mbuf *buffer =
        rte_mbuf_raw_alloc(length <= device_frame_max() ? queue->pool : queue->large_pool);
    if (unlikely(!buffer)) {
        metric_add(&packet_buffer_shortages, 1);
        collect_sent_buffers(lane);
        return false;
    }
    HAPPENS_AFTER(buffer);
    rte_pktmbuf_reset(buffer);
    frame->data = rte_pktmbuf_mtod(buffer, uint8_t *);
    frame->buffer = buffer;
    return true;
}

static bool request_offloads(const struct queue *queue, struct rte_mbuf *buffer,
                             const struct frame *frame)
{
    buffer->ol_flags = RTE_MBUF_F_TX_IPV4;
    if (frame->flags & FRAME_IP_CHECKSUM)
        buffer->ol_flags |= RTE_MBUF_F_TX_IP_CKSUM;
    if (frame->flags & FRAME_TCP_CHECKSUM)
        buffer->ol_flags |= RTE_MBUF_F_TX_TCP_CKSUM;
    if (frame->segment_size) {
        buffer->ol_flags |= RTE_MBUF_F_TX_TCP_SEG;
        metric_add(&packets_segmented, 1);
    }
    buffer->tx_offload =
        rte_mbuf_tx_offload(frame->link_header_length, IPV4_HEADER_LENGTH, frame->tcp_header_length,
                            frame->segment_size, 0, 0, 0);
    return rte_eth_tx_prepare(queue->port_id, queue->number, &buffer, 1) == 1;
}

static void transmit(void *context, const struct frame *frame)
{
    struct lane *lane = context;
    struct rte_mbuf *buffer = frame->buffer;
    if (unlikely(!buffer)) {
        metric_add(segmenter_send(frame) ? &packets_segmented : &dropped_send_stalled, 1);
        return;
    }
    buffer->pkt_len = frame->length;
    buffer->data_len = (uint16_t)frame->length;
    if (frame->flags && (lane->paused || !request_offloads(lane->send_queue, buffer, frame))) {
        metric_add(lane->paused ? &dropped_send_stalled : &dropped_unsendable, 1);
        free_buffers(&buffer, 1);
        return;
    }
    lane->sending[lane->sending_count++] = buffer;
}

static bool owns_flow(void *context, struct endpoint local, struct endpoint peer)
{
    return steering_owner(local, peer) == ((struct lane *)context)->core;
}

struct stack_link lane_link(struct lane *lane)
{
    return (struct stack_link){
        .context = lane, .allocate = allocate, .transmit = transmit, .owns_flow = owns_flow};
}
