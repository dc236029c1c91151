/* Handles ICMP errors about a connection: path MTU discovery (RFC 1191) and unreachable
 * destinations. Such messages can be forged, so they are validated as RFC 5927 advises. */
#include "core/runtime/stats/metric.h"
#include "dataplane/tcp/connection.h"

METRIC(tcp_path_mtu_reductions, "dataplane", METRIC_COUNTER,
       "Times that path MTU discovery lowered a connection's MSS.")
METRIC(tcp_drop_icmp_unfounded, "dataplane", METRIC_COUNTER,
       "ICMP errors that matched nothing in flight, or claimed an MTU that was no smaller.")
METRIC(tcp_icmp_soft_errors, "dataplane", METRIC_COUNTER,
       "ICMP errors about an established connection, which stays open.")

static void lower_path_mtu(struct connection *connection, unsigned mtu)
{
    size_t headers = sizeof(struct ipv4_header) + sizeof(struct tcp_header) +
                     (connection->options & OPTION_TIMESTAMPS ? TIMESTAMP_OPTION_LENGTH : 0);
    uint16_t size = (uint16_t)(MAX(mtu, TCP_PATH_MTU_MIN) - headers);
    if (size >= connection->segment_size || scoreboard_outstanding(&connection->sent) <= size) {
        metric_add(&tcp_drop_icmp_unfounded, 1);
        return;
    }
    metric_add(&tcp_path_mtu_reductions, 1);
    connection->segment_size = size;
    connection->path_mtu_expires_ns = connection->tcp->now_ns + PATH_MTU_LIFE_NS;
    /* This loss is not congestion, so cwnd is unchanged. */
    scoreboard_lose_all(&connection->sent);
    connection_schedule(connection, DUE_RETRANSMIT);
}

OUT_OF_LINE void tcp_receive_error(struct tcp *tcp, const struct icmp_error *error)
{
    struct connection *connection = connection_find(tcp, error->local.port, error->peer);
    const struct scoreboard *board = connection ? &connection->sent : NULL;
    if (connection && connection_is_opening(connection) && !error->too_big &&
        error->sequence == board->start - 1)
        connection_end(connection, "no route to host");
    else if (!connection || error->sequence - board->start >= scoreboard_outstanding(board))
        metric_add(&tcp_drop_icmp_unfounded, 1);
    else if (error->too_big)
        lower_path_mtu(connection, error->next_hop_mtu);
    else
        metric_add(&tcp_icmp_soft_errors, 1);
}
