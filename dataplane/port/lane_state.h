/* What lane.c, lane_receive.c and lane_send.c share. */
#pragma once

#include "core/base/annotation.h"
#include "dataplane/port/device.h"
#include "dataplane/port/lane.h"

enum { HELD_MAX = 2 * RECEIVE_BURST, LANE_WAIT_US = 50 };

struct lane {
    unsigned core;
    struct port_queue *buffer_chain;
    bool shares_buffer_chain, paused, interrupts_on;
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
struct lane_post {
    struct rte_ring *inbox;
    bool open;
    unsigned pause_epoch; /* the last that the lane has obeyed */
} CACHE_ALIGNED;

extern struct lane_post lane_posts[CORES_MAX];

/* A buffer goes back to its pool, and on to another core, within DPDK's libraries. */
static inline void lane_note_given_up(struct rte_mbuf **buffers, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        HAPPENS_BEFORE(buffers[i]);
}

static inline void lane_free_buffers(struct rte_mbuf **buffers, unsigned count)
{
    lane_note_given_up(buffers, count);
    rte_pktmbuf_free_bulk(buffers, count);
}

/* A device with interrupts has at most one queue for each core. */
void lane_switch_interrupts(struct lane *lane, bool on);

static inline void lane_turn_interrupts_off(struct lane *lane)
{
    if (unlikely(lane->interrupts_on))
        lane_switch_interrupts(lane, false);
}

static inline void lane_obey_pause(struct lane *lane)
{
    unsigned epoch = __atomic_load_n(&device.pause_epoch, __ATOMIC_SEQ_CST);
    lane->paused = epoch & 1;
    if (unlikely(epoch != lane_posts[lane->core].pause_epoch)) {
        lane_turn_interrupts_off(lane);
        STORE_RELEASE(lane_posts[lane->core].pause_epoch, epoch);
    }
}

/* With the whole pool in the driver's hands nothing can be sent or received, so no send would ever
 * come to make it let go. */
void lane_collect_sent_buffers(struct lane *lane);
