/* From the device and the inbox to the stack, or on to the core that owns the flow. */
#include "core/runtime/stats/metric.h"
#include "dataplane/port/lane_state.h"
#include "dataplane/port/steering.h"

METRIC(packets_received, "dataplane", METRIC_COUNTER, "Frames given to the core's stack.")
METRIC(packets_passed_on, "dataplane", METRIC_COUNTER,
       "Frames that came in on another core's behalf.")
METRIC(dropped_inbox_full, "dataplane", METRIC_COUNTER,
       "Frames dropped as their core was too far behind.")
METRIC(dropped_scattered, "dataplane", METRIC_COUNTER, "Frames dropped as too long for one buffer.")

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
    unsigned taken =
        rte_ring_mp_enqueue_burst(lane_posts[core].inbox, (void **)buffers, count, NULL);
    device.config.wake(core);
    metric_add(&packets_passed_on, taken);
    if (unlikely(taken < count)) {
        metric_add(&dropped_inbox_full, count - taken);
        lane_free_buffers(buffers + taken, count - taken);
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
        const struct port_queue *queue = &device.queues[lane->next_queue];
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
    lane_obey_pause(lane);
    unsigned link_ups = LOAD_ACQUIRE(device.link_ups);
    if (unlikely(link_ups != lane->link_ups)) {
        lane->link_ups = link_ups;
        lane_collect_sent_buffers(lane);
        stack_announce(stack);
    }
    unsigned seen = receive_from_device(lane, lane->held), count = seen;
    if (seen)
        lane_turn_interrupts_off(lane);
    prefetch_frames(lane->held, count);
    if (device.config.core_count > 1) {
        count = steer(lane, lane->held, count);
        unsigned passed = rte_ring_sc_dequeue_burst(
            lane_posts[lane->core].inbox, (void **)(lane->held + count), RECEIVE_BURST, NULL);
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
        lane_free_buffers(lane->held, lane->held_count);
    lane->held_count = 0;
}
