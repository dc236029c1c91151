/* From the stack to the device. */
#include <unistd.h>

#include "core/runtime/stats/metric.h"
#include "dataplane/port/lane_state.h"
#include "dataplane/port/segmenter.h"
#include "dataplane/port/steering.h"

enum { IPV4_HEADER_LENGTH = 20 };
/* A device that takes nothing for this long is not merely busy. */
#define SEND_STALL_NS (20 * NS_PER_MS)

METRIC(packets_sent, "dataplane", METRIC_COUNTER, "Frames that the device took for sending.")
METRIC(packets_segmented, "dataplane", METRIC_COUNTER, "Large frames left to the device to cut up.")
METRIC(dropped_unsendable, "dataplane", METRIC_COUNTER, "Frames whose offloads the driver refused.")
METRIC(dropped_send_stalled, "dataplane", METRIC_COUNTER,
       "Frames dropped as the device was down or stuck.")
METRIC(packet_buffer_shortages, "dataplane", METRIC_COUNTER,
       "Times that sending waited for a packet buffer.")

/* A core never waits for a shared queue: it keeps its frames and tries again. */
static bool take_buffer_chain(struct lane *lane)
{
    return likely(!lane->paused) &&
           !(lane->shares_buffer_chain &&
             __atomic_exchange_n(&lane->buffer_chain->sending, true, __ATOMIC_ACQUIRE));
}

static void give_buffer_chain(struct lane *lane)
{
    if (lane->shares_buffer_chain)
        STORE_RELEASE(lane->buffer_chain->sending, false);
}

void lane_collect_sent_buffers(struct lane *lane)
{
    if (!device.kind->holds_sent_buffers || !take_buffer_chain(lane))
        return;
    rte_eth_tx_burst(lane->buffer_chain->port_id, lane->buffer_chain->number, NULL, 0);
    give_buffer_chain(lane);
}

static unsigned send_to_device(struct lane *lane)
{
    const struct port_queue *queue = lane->buffer_chain;
    if (!take_buffer_chain(lane))
        return 0;
    lane_note_given_up(lane->sending, lane->sending_count);
    unsigned sent = rte_eth_tx_burst(queue->port_id, queue->number, lane->sending,
                                     (uint16_t)lane->sending_count);
    give_buffer_chain(lane);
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
        usleep(LANE_WAIT_US);
        lane_obey_pause(lane);
        sent = send_to_device(lane);
    }
    unsigned left = lane->sending_count - sent;
    if (unlikely(left) && is_stalled(lane)) {
        metric_add(&dropped_send_stalled, left);
        lane_free_buffers(lane->sending + sent, left);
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
    const struct port_queue *queue = lane->buffer_chain;
    struct rte_mbuf *buffer =
        rte_mbuf_raw_alloc(length <= device_frame_max() ? queue->pool : queue->large_pool);
    if (unlikely(!buffer)) {
        metric_add(&packet_buffer_shortages, 1);
        lane_collect_sent_buffers(lane);
        return false;
    }
    HAPPENS_AFTER(buffer);
    rte_pktmbuf_reset(buffer);
    frame->data = rte_pktmbuf_mtod(buffer, uint8_t *);
    frame->buffer = buffer;
    return true;
}

static bool request_offloads(const struct port_queue *queue, struct rte_mbuf *buffer,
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
    if (frame->flags && (lane->paused || !request_offloads(lane->buffer_chain, buffer, frame))) {
        metric_add(lane->paused ? &dropped_send_stalled : &dropped_unsendable, 1);
        lane_free_buffers(&buffer, 1);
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
