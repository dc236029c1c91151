#include "dataplane/tcp/congestion.h"

#include <math.h>

#define CUBIC_C 0.4
#define CUBIC_BETA 0.7
#define RENO_ALPHA (3 * (1 - CUBIC_BETA) / (1 + CUBIC_BETA))

enum { WINDOW_MAX = 64 << 20 };

/* Returns the initial cwnd (RFC 6928 2). */
static uint32_t initial_window(uint32_t segment_size)
{
    return MIN(10 * segment_size, MAX(2 * segment_size, 14600));
}

void congestion_init(struct congestion *congestion, uint32_t segment_size)
{
    *congestion =
        (struct congestion){.window = initial_window(segment_size), .threshold = WINDOW_MAX};
}

static void begin_epoch(struct congestion *congestion, uint32_t segment_size, uint64_t now_ns)
{
    congestion->epoch_ns = now_ns;
    congestion->reno_window = (float)congestion->window;
    congestion->plateau = MAX(congestion->plateau, congestion->window);
    congestion->plateau_s =
        (float)cbrt((congestion->plateau - congestion->window) / (CUBIC_C * segment_size));
}

/* Grows cwnd towards the cubic curve one RTT ahead, or to Reno's window if that is larger (RFC 9438
 * 4.2 to 4.5). */
static void avoid_congestion(struct congestion *congestion, uint32_t acknowledged,
                             uint32_t segment_size, uint64_t rtt_ns, uint64_t now_ns)
{
    if (!congestion->epoch_ns)
        begin_epoch(congestion, segment_size, now_ns);
    double window = congestion->window, share = MIN(acknowledged / window, 1);
    double alpha = congestion->reno_window < (float)congestion->prior_window ? RENO_ALPHA : 1;
    congestion->reno_window += (float)(alpha * share * segment_size);

    double past_s =
        (double)(now_ns - congestion->epoch_ns + rtt_ns) / NS_PER_S - congestion->plateau_s;
    double target = congestion->plateau + CUBIC_C * past_s * past_s * past_s * segment_size;
    double growth = (MIN(target, 1.5 * window) - window) * share;
    growth = MAX(MAX(growth, congestion->reno_window - window), 0) + congestion->growth;
    congestion->window += (uint32_t)growth;
    congestion->growth = (float)(growth - (uint32_t)growth);
}

void congestion_grow(struct congestion *congestion, uint32_t acknowledged, uint32_t segment_size,
                     uint64_t rtt_ns, uint64_t now_ns)
{
    if (!congestion_limits(congestion) || congestion->window >= WINDOW_MAX) {
        congestion_end_epoch(congestion);
        return;
    }
    if (congestion->window < congestion->threshold) {
        uint32_t growth = MIN(acknowledged, congestion->threshold - congestion->window);
        congestion->window += growth;
        acknowledged -= growth;
    }
    if (acknowledged)
        avoid_congestion(congestion, acknowledged, segment_size, rtt_ns, now_ns);
}

/* Applies the multiplicative decrease (RFC 9438 4.6), with fast convergence (4.7). */
void congestion_reduce(struct congestion *congestion, uint32_t segment_size)
{
    uint32_t window = congestion->window;
    congestion->prior_window = window;
    congestion->prior_threshold = congestion->threshold;
    congestion->plateau =
        window < congestion->plateau ? (uint32_t)(window * (1 + CUBIC_BETA) / 2) : window;
    congestion->threshold = MAX((uint32_t)(window * CUBIC_BETA), 2 * segment_size);
    congestion->window = congestion->threshold;
    congestion_end_epoch(congestion);
}

/* After an RTO, CUBIC restarts from slow start (RFC 9438 4.8). */
void congestion_collapse(struct congestion *congestion, uint32_t segment_size)
{
    congestion->window = segment_size;
    congestion->plateau = 0;
    congestion_end_epoch(congestion);
}

void congestion_undo(struct congestion *congestion)
{
    congestion->window = MAX(congestion->window, congestion->prior_window);
    congestion->threshold = MAX(congestion->threshold, congestion->prior_threshold);
    congestion_end_epoch(congestion);
}

void congestion_restart(struct congestion *congestion, uint32_t segment_size, uint64_t timeouts)
{
    uint32_t floor = MIN(initial_window(segment_size), congestion->window);
    congestion->threshold = MAX(congestion->threshold, congestion->window / 4 * 3);
    congestion->window = MAX(congestion->window >> MIN(timeouts, 31), floor);
    congestion_end_epoch(congestion);
}
