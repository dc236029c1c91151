#include "dataplane/tcp/recovery.h"

#include "core/runtime/stats/metric.h"
#include "dataplane/tcp/connection.h"

METRIC(tcp_fast_recoveries, "dataplane", METRIC_COUNTER,
       "Fast recoveries started by SACKs or duplicate ACKs.")
METRIC(tcp_timeouts, "dataplane", METRIC_COUNTER, "Retransmission timeouts of data.")
METRIC(tcp_loss_probes, "dataplane", METRIC_COUNTER, "Tail-loss probes.")
METRIC(tcp_spurious_recoveries, "dataplane", METRIC_COUNTER,
       "Recoveries that were undone because nothing had been lost.")

#define TIMEOUT_INITIAL_NS NS_PER_S
#define TIMEOUT_MAX_NS (60 * NS_PER_S)
#define PROBE_MARGIN_NS (2 * NS_PER_MS)
/* A lone segment's acknowledgment may be delayed: by 40 ms and a clock tick on Linux. A peer that
 * waits longer gets one needless copy. */
#define PROBE_MARGIN_ALONE_NS (50 * NS_PER_MS)

enum { DUPLICATE_THRESHOLD = 3, REORDERING_MEMORY = 16, BACKOFF_MAX = 10, PROBES_MAX = 2 };

/* What one ACK reports as newly delivered. */
struct delivery {
    bool any;
    uint32_t furthest_before; /* RACK.fack before this ACK, whose SACK blocks may be in any order */
    uint64_t sampled_sent_ns; /* of the latest flight that was sent only once, or NEVER_NS */
};

void recovery_init(struct recovery *recovery, uint32_t sequence)
{
    *recovery = (struct recovery){.early_ns = NEVER_NS,
                                  .latest_end = sequence,
                                  .furthest_end = sequence,
                                  .reordering_steps = 1};
}

/* Updates SRTT and RTTVAR (RFC 6298 2). */
void recovery_sample_rtt(struct recovery *recovery, uint64_t rtt_ns)
{
    uint32_t sample = (uint32_t)MIN(MAX(rtt_ns, 1), UINT32_MAX), smoothed = recovery->rtt_ns;
    if (unlikely(!smoothed)) {
        recovery->rtt_ns = recovery->rtt_min_ns = sample;
        recovery->rtt_variation_ns = sample / 2;
        return;
    }
    uint32_t error = sample > smoothed ? sample - smoothed : smoothed - sample;
    recovery->rtt_variation_ns += error / 4 - recovery->rtt_variation_ns / 4;
    recovery->rtt_ns += sample / 8 - smoothed / 8;
    recovery->rtt_min_ns = MIN(recovery->rtt_min_ns, sample);
}

uint64_t recovery_timeout_ns(const struct connection *connection)
{
    const struct recovery *recovery = &connection->recovery;
    uint64_t timeout_ns =
        recovery->rtt_ns
            ? recovery->rtt_ns + MAX(4 * (uint64_t)recovery->rtt_variation_ns, TIMEOUT_MARGIN_NS)
            : TIMEOUT_INITIAL_NS;
    uint64_t max_ns = unlikely(connection->outbound) && !connection_is_opening(connection)
                          ? MAX(timeout_ns, OUTBOUND_RTO_MS_MAX * NS_PER_MS)
                          : TIMEOUT_MAX_NS;
    return MIN(timeout_ns << MIN(connection->backoff, BACKOFF_MAX), MIN(max_ns, TIMEOUT_MAX_NS));
}

uint32_t recovery_in_flight(const struct connection *connection)
{
    uint32_t in_transit = connection->sent.bytes[FLIGHT_IN_TRANSIT];
    uint32_t arrived = (uint32_t)connection->recovery.duplicates * connection->segment_size;
    return in_transit - MIN(arrived, in_transit);
}

/* RFC 8985 7.2. As in QUIC, a probe also guards the tail of a fast recovery, where a lost
 * retransmission would otherwise cost a timeout; and a flight of several segments gets a second,
 * in case the first or its answer is lost. */
static void schedule_probe(struct connection *connection)
{
    struct recovery *recovery = &connection->recovery;
    if (!recovery->early_is_probe && recovery->early_ns != NEVER_NS)
        return;
    recovery->early_ns = NEVER_NS;
    bool alone = scoreboard_outstanding(&connection->sent) <= connection->segment_size;
    if (recovery->probes >= (alone ? 1 : PROBES_MAX) || recovery->phase == PHASE_AFTER_TIMEOUT ||
        !recovery->rtt_ns || !(connection->options & OPTION_SACK_PERMITTED))
        return;
    uint64_t wait_ns =
        2 * (uint64_t)recovery->rtt_ns + (alone ? PROBE_MARGIN_ALONE_NS : PROBE_MARGIN_NS);
    recovery->early_is_probe = true;
    recovery->early_ns = connection->tcp->now_ns + (wait_ns << recovery->probes);
}

/* The RTO is started only if it is not already running (RFC 6298 5.1). */
void recovery_on_send(struct connection *connection)
{
    if (connection->timeout_ns == NEVER_NS)
        connection->timeout_ns = connection->tcp->now_ns + recovery_timeout_ns(connection);
    schedule_probe(connection);
    connection_wake_by(connection, MIN(connection->timeout_ns, connection->recovery.early_ns));
}

/* Whether the acknowledgment was caused by something sent before that timestamp (RFC 3522). */
static bool echoes_before(const struct connection *connection, const struct segment *segment,
                          uint32_t timestamp)
{
    return (connection->options & segment->options & OPTION_TIMESTAMPS) &&
           sequence_before(segment->timestamp_echo, timestamp);
}

static bool sent_before_latest(const struct recovery *recovery, uint64_t sent_ns, uint32_t end)
{
    return sent_ns < recovery->latest_sent_ns ||
           (sent_ns == recovery->latest_sent_ns && sequence_before(end, recovery->latest_end));
}

/* Updates the RACK state for a flight delivered up to `end` (RFC 8985 6.2, steps 2 and 3). */
static void note_delivery(struct connection *connection, const struct flight *flight, uint32_t end,
                          bool original_arrived, struct delivery *delivery)
{
    struct recovery *recovery = &connection->recovery;
    uint64_t rtt_ns = connection->tcp->now_ns - flight->sent_ns;
    delivery->any = true;
    if (!sequence_before(end, recovery->furthest_end))
        recovery->furthest_end = end;
    else if (!flight->resent && sequence_before(end, delivery->furthest_before))
        recovery->reordering_seen = true;
    if (!flight->resent)
        delivery->sampled_sent_ns = flight->sent_ns;
    else if (original_arrived || rtt_ns < recovery->rtt_min_ns)
        return;
    if (!sent_before_latest(recovery, flight->sent_ns, end)) {
        recovery->latest_sent_ns = flight->sent_ns;
        recovery->latest_end = end;
        recovery->latest_rtt_ns = (uint32_t)MIN(rtt_ns, UINT32_MAX);
    }
}

static void take_cumulative(struct connection *connection, const struct segment *segment,
                            struct delivery *delivery)
{
    struct scoreboard *board = &connection->sent;
    uint32_t acknowledged = segment->acknowledgment;
    bool ambiguous = false;
    for (unsigned i = 0; sequence_before(scoreboard_start_of(board, i), acknowledged); i++) {
        const struct flight *flight = &board->flights[i];
        if (flight->state == FLIGHT_SACKED)
            continue;
        ambiguous |= flight->resent;
        note_delivery(connection, flight,
                      sequence_before(acknowledged, flight->end) ? acknowledged : flight->end,
                      flight->resent &&
                          echoes_before(connection, segment,
                                        connection_timestamp_at(connection, flight->sent_ns)),
                      delivery);
    }
    if (unlikely(ambiguous)) /* Karn's rule; data after the gap was delayed too */
        delivery->sampled_sent_ns = NEVER_NS;
    scoreboard_acknowledge(board, acknowledged);
}

static void take_sack(struct connection *connection, struct sequence_range block,
                      struct delivery *delivery)
{
    struct scoreboard *board = &connection->sent;
    /* The first byte cannot be held out of order; if a peer says so, it must still be resent. */
    if (!sequence_within(block.start, board->start + 1, board->end) ||
        !sequence_within(block.end, block.start, board->end) || block.start == block.end)
        return;
    for (unsigned i = 0; sequence_before(scoreboard_start_of(board, i), block.end); i++) {
        if (board->flights[i].state == FLIGHT_SACKED)
            continue;
        if (!scoreboard_split(board, i, block.start))
            return;
        if (!sequence_after(board->flights[i].end, block.start))
            continue;
        if (!scoreboard_split(board, i, block.end))
            return;
        note_delivery(connection, &board->flights[i], board->flights[i].end, false, delivery);
        scoreboard_mark(board, i, FLIGHT_SACKED);
    }
}

/* Returns whether the first SACK block is a D-SACK (RFC 2883 5). */
static bool reports_duplicate(const struct segment *segment)
{
    const struct sequence_range *blocks = segment->sacks;
    return segment->sack_count &&
           (sequence_before(blocks[0].start, segment->acknowledgment) ||
            (segment->sack_count > 1 && !sequence_before(blocks[0].start, blocks[1].start) &&
             !sequence_after(blocks[0].end, blocks[1].end)));
}

/* A spurious retransmission widens the reordering window, once per recovery episode (RFC 8985 6.2,
 * step 4). */
static void widen_reordering_window(struct recovery *recovery)
{
    if (recovery->reordering_widened)
        return;
    recovery->reordering_widened = true;
    recovery->reordering_steps = (uint8_t)MIN(recovery->reordering_steps + 1, UINT8_MAX);
    recovery->reordering_memory = REORDERING_MEMORY;
}

static uint64_t reordering_window_ns(const struct connection *connection)
{
    const struct recovery *recovery = &connection->recovery;
    if (!recovery->reordering_seen &&
        (recovery->phase != PHASE_OPEN ||
         connection->sent.bytes[FLIGHT_SACKED] >= DUPLICATE_THRESHOLD * connection->segment_size))
        return 0;
    return MIN((uint64_t)recovery->rtt_min_ns / 4 * recovery->reordering_steps, recovery->rtt_ns);
}

static void begin_episode(struct connection *connection, enum recovery_phase phase)
{
    struct recovery *recovery = &connection->recovery;
    if (recovery->phase == PHASE_OPEN) {
        congestion_reduce(&connection->congestion, connection->segment_size);
        recovery->may_undo = true;
        recovery->episode_timestamp = connection_timestamp_at(connection, connection->tcp->now_ns);
        recovery->reordering_widened = false;
        if (recovery->reordering_memory && !--recovery->reordering_memory)
            recovery->reordering_steps = 1;
    }
    recovery->phase = (uint8_t)phase;
    recovery->probe_in_doubt = false;
    recovery->episode_end = connection->sent.end;
    connection_schedule(connection, DUE_RETRANSMIT);
}

static void declare_lost(struct connection *connection, unsigned index)
{
    scoreboard_mark(&connection->sent, index, FLIGHT_LOST);
    if (connection->recovery.phase == PHASE_OPEN) {
        metric_add(&tcp_fast_recoveries, 1);
        begin_episode(connection, PHASE_FAST_RECOVERY);
    }
}

/* Marks as lost the overdue data that was sent before a delivered segment (RFC 8985 6.2, step
 * 5). */
static void detect_losses(struct connection *connection)
{
    struct recovery *recovery = &connection->recovery;
    const struct scoreboard *board = &connection->sent;
    uint64_t allowed_ns = recovery->latest_rtt_ns + reordering_window_ns(connection);
    for (unsigned i = 0; i < board->count; i++) {
        const struct flight *flight = &board->flights[i];
        if (flight->state != FLIGHT_IN_TRANSIT ||
            !sent_before_latest(recovery, flight->sent_ns, flight->end))
            continue;
        if (flight->sent_ns + allowed_ns <= connection->tcp->now_ns) {
            declare_lost(connection, i);
        } else {
            recovery->early_ns = MIN(recovery->early_ns, flight->sent_ns + allowed_ns);
            recovery->early_is_probe = false;
        }
    }
}

/* RFC 6582 3.2: the third duplicate ACK, or a partial ACK, marks the first segment as lost. */
static void count_duplicates(struct connection *connection, uint32_t acknowledged, bool duplicate)
{
    struct recovery *recovery = &connection->recovery;
    struct scoreboard *board = &connection->sent;
    uint32_t size = connection->segment_size;
    bool lost = false;
    if (acknowledged) {
        lost = recovery->phase == PHASE_FAST_RECOVERY;
        uint32_t covered = lost ? (acknowledged - 1) / size : UINT16_MAX;
        recovery->duplicates -= (uint16_t)MIN(covered, recovery->duplicates);
    } else if (duplicate && recovery->phase != PHASE_AFTER_TIMEOUT) {
        uint32_t most =
            MIN(MAX(scoreboard_outstanding(board) / size, DUPLICATE_THRESHOLD), UINT16_MAX);
        if (recovery->duplicates < most)
            recovery->duplicates++;
        lost = recovery->phase == PHASE_OPEN && recovery->duplicates == DUPLICATE_THRESHOLD;
    }
    if (lost && scoreboard_split(board, 0, board->start + size)) {
        declare_lost(connection, 0);
        connection_schedule(connection, DUE_RETRANSMIT);
    }
}

static void undo_episode(struct connection *connection)
{
    metric_add(&tcp_spurious_recoveries, 1);
    congestion_undo(&connection->congestion);
    for (unsigned i = 0; i < connection->sent.count; i++)
        if (connection->sent.flights[i].state == FLIGHT_LOST)
            scoreboard_mark(&connection->sent, i, FLIGHT_IN_TRANSIT);
    connection->recovery.reordering_seen |= connection->recovery.phase == PHASE_FAST_RECOVERY;
    connection->recovery.phase = PHASE_OPEN;
}

/* Ends or undoes recovery when SND.UNA advances during an episode or after a loss probe (RFC 8985
 * 7.4). */
static void update_episode(struct connection *connection, const struct segment *segment)
{
    struct recovery *recovery = &connection->recovery;
    bool needless = echoes_before(connection, segment, recovery->episode_timestamp);
    bool complete = !sequence_before(segment->acknowledgment, recovery->episode_end);
    if (recovery->probe_in_doubt) {
        if (complete && !needless && !reports_duplicate(segment))
            congestion_reduce(&connection->congestion, connection->segment_size);
        recovery->probe_in_doubt = !complete;
        return;
    }
    if (recovery->may_undo && needless)
        undo_episode(connection);
    recovery->may_undo = false;
    if (complete)
        recovery->phase = PHASE_OPEN;
}

/* A retransmission can be timed only by its timestamp (RFC 7323 4.1), which is too coarse for the
 * estimate, but shows that the path works and the backoff can end. */
static void measure(struct connection *connection, const struct delivery *delivery)
{
    if (likely(delivery->sampled_sent_ns != NEVER_NS))
        recovery_sample_rtt(&connection->recovery,
                            connection->tcp->now_ns - delivery->sampled_sent_ns);
    else if (!(connection->options & OPTION_TIMESTAMPS))
        return;
    connection->backoff = 0;
}

OUT_OF_LINE static void take_any_ack(struct connection *connection, const struct segment *segment,
                                     bool duplicate)
{
    struct recovery *recovery = &connection->recovery;
    struct scoreboard *board = &connection->sent;
    uint32_t acknowledged = segment->acknowledgment - board->start;
    bool has_sack = connection->options & OPTION_SACK_PERMITTED;
    struct delivery delivery = {.furthest_before = recovery->furthest_end,
                                .sampled_sent_ns = NEVER_NS};
    if (acknowledged)
        take_cumulative(connection, segment, &delivery);
    if (has_sack && reports_duplicate(segment))
        widen_reordering_window(recovery);
    if (unlikely(segment->sack_count) && has_sack && board->count) {
        for (unsigned i = 0; i < segment->sack_count; i++)
            take_sack(connection, segment->sacks[i], &delivery);
        scoreboard_compact(board);
    }
    if (delivery.any) {
        measure(connection, &delivery);
        recovery->probes = 0;
        recovery->early_ns = NEVER_NS;
    }
    if (acknowledged) {
        if (recovery->phase != PHASE_FAST_RECOVERY)
            congestion_grow(&connection->congestion, acknowledged, connection->segment_size,
                            recovery->rtt_ns, connection->tcp->now_ns);
        if (unlikely(recovery->phase != PHASE_OPEN || recovery->probe_in_doubt))
            update_episode(connection, segment);
        connection->timeout_ns = NEVER_NS; /* RFC 6298 5.2 and 5.3 */
    }
    if (likely(!board->count)) {
        recovery->early_ns = NEVER_NS;
        recovery->duplicates = 0;
        return;
    }
    if (!has_sack)
        count_duplicates(connection, acknowledged, duplicate);
    else if (delivery.any && (board->bytes[FLIGHT_SACKED] || recovery->phase != PHASE_OPEN))
        detect_losses(connection);
    if (delivery.any || acknowledged)
        recovery_on_send(connection);
}

void recovery_on_ack(struct connection *connection, const struct segment *segment, bool duplicate)
{
    struct recovery *recovery = &connection->recovery;
    struct scoreboard *board = &connection->sent;
    const struct flight *flight = &board->flights[0];
    if (unlikely(segment->acknowledgment != board->end || board->count != 1 || flight->resent ||
                 recovery->phase != PHASE_OPEN || recovery->probes || recovery->probe_in_doubt ||
                 recovery->duplicates || congestion_limits(&connection->congestion))) {
        take_any_ack(connection, segment, duplicate);
        return;
    }
    /* Fast path: the only flight is fully acknowledged, and no recovery is in progress. */
    recovery_sample_rtt(recovery, connection->tcp->now_ns - flight->sent_ns);
    recovery->furthest_end = board->end;
    recovery->early_ns = connection->timeout_ns = NEVER_NS;
    connection->backoff = 0;
    congestion_end_epoch(&connection->congestion);
    scoreboard_clear(board);
}

void recovery_on_probe_resent(struct connection *connection)
{
    struct recovery *recovery = &connection->recovery;
    if (recovery->phase != PHASE_OPEN || (recovery->probe_in_doubt && recovery->probes > 1))
        return;
    recovery->probe_in_doubt = true;
    recovery->episode_end = connection->sent.end;
    recovery->episode_timestamp = connection_timestamp_at(connection, connection->tcp->now_ns);
}

void recovery_on_early_timer(struct connection *connection)
{
    struct recovery *recovery = &connection->recovery;
    recovery->early_ns = NEVER_NS;
    if (!recovery->early_is_probe) {
        detect_losses(connection);
        schedule_probe(connection);
        connection_schedule(connection, 0);
        return;
    }
    metric_add(&tcp_loss_probes, 1);
    recovery->probes++;
    connection->timeout_ns = connection->tcp->now_ns + recovery_timeout_ns(connection);
    connection_schedule(connection, DUE_LOSS_PROBE);
}

/* An RTO marks all outstanding data as lost and collapses cwnd (RFC 6298 5.4, RFC 5681 3.1). */
void recovery_on_timeout(struct connection *connection)
{
    struct recovery *recovery = &connection->recovery;
    metric_add(&tcp_timeouts, 1);
    begin_episode(connection, PHASE_AFTER_TIMEOUT);
    congestion_collapse(&connection->congestion, connection->segment_size);
    scoreboard_lose_all(&connection->sent);
    recovery->duplicates = 0;
    recovery->early_ns = NEVER_NS;
}
