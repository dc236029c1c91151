/* The congestion window (cwnd), in bytes: slow start (RFC 5681, 6928) and CUBIC (RFC 9438). */
#pragma once

#include "core/base/base.h"

struct congestion {
    uint32_t window, threshold;
    uint32_t used; /* bytes outstanding after the latest send: an unused window does not grow */
    uint32_t prior_window, prior_threshold; /* before the latest reduction */
    uint32_t plateau;                       /* W_max */
    float reno_window;                      /* W_est */
    float plateau_s;                        /* K */
    float growth;                           /* the fractional bytes of cwnd growth */
    uint64_t epoch_ns;                      /* when congestion avoidance began, or 0 */
};

void congestion_init(struct congestion *congestion, uint32_t segment_size);
void congestion_grow(struct congestion *congestion, uint32_t acknowledged, uint32_t segment_size,
                     uint64_t rtt_ns, uint64_t now_ns);

static inline bool congestion_limits(const struct congestion *congestion)
{
    return congestion->used > congestion->window / 2;
}

/* Restarts the cubic curve, because time in which cwnd is unused must not count (RFC 9438 5.8). */
static inline void congestion_end_epoch(struct congestion *congestion)
{
    congestion->epoch_ns = 0;
}

/* Reduces cwnd and ssthresh after a loss. */
void congestion_reduce(struct congestion *congestion, uint32_t segment_size);
/* Shrinks cwnd to one segment after an RTO. */
void congestion_collapse(struct congestion *congestion, uint32_t segment_size);
/* Restores cwnd and ssthresh after a spurious retransmission (RFC 4015). */
void congestion_undo(struct congestion *congestion);
/* Decays cwnd after an idle period of `timeouts` RTOs (RFC 7661 4.4, RFC 5681 4.1). */
void congestion_restart(struct congestion *congestion, uint32_t segment_size, uint64_t timeouts);
