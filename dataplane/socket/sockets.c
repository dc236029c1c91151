#include "dataplane/socket/sockets.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>
#include <urcu/list.h>

#include "core/base/memory.h"
#include "core/stats/metric.h"
#include "dataplane/stream/send_queue.h"

enum {
    EVENTS_MAX = 64,
    ARENA_BYTES = 1024 * 1024,
    READ_MAX = 256 * 1024,
    READ_MIN = 16 * 1024,
    VECTORS_MAX = 128,
    KEEPALIVE_PROBES = 3,
    /* A closed stream is given up after so many sweeps in which its peer takes nothing. */
    DELIVERY_SWEEPS = 60,
    /* Once all is sent, input is still read for a while: closing a socket with unread input resets
     * it, and the peer might lose the last reply. */
    LINGER_SWEEPS = 2,
};
#define SWEEP_INTERVAL_NS NS_PER_S

METRIC(kernel_connections, "dataplane", METRIC_GAUGE, "Open connections through kernel sockets.")
METRIC(kernel_closes_abandoned, "dataplane", METRIC_COUNTER,
       "Closed kernel sockets whose peer never took the rest.")

enum state {
    CONNECTING,
    OPEN,
    DELIVERING, /* closed by the user, with bytes still queued */
    LINGERING,  /* all is sent */
    DEAD,       /* freed at the next flush, as this turn's events may point at it */
};

struct connection {
    struct stream stream;
    struct socket_watch watch;
    struct sockets *sockets;
    struct send_queue queue;
    struct cds_list_head member; /* of `used` or `closing` */
    struct connection *next_changed;
    int descriptor;
    uint32_t events; /* that epoll has been asked for */
    enum state state;
    uint8_t sweeps_left;
    bool changed, reading, peer_ended, socket_full;
};

struct sockets {
    int epoll;
    uint32_t keepalive_s;
    uint64_t next_sweep_ns;
    struct cds_list_head used, closing;
    struct connection *changed, **changed_end; /* those that the next flush looks at, in order */
    size_t arena_used;
    char arena[ARENA_BYTES];
};

static struct connection *connection_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct connection, stream);
}

static void mark_changed(struct connection *connection)
{
    if (connection->changed)
        return;
    connection->changed = true;
    connection->next_changed = NULL;
    *connection->sockets->changed_end = connection;
    connection->sockets->changed_end = &connection->next_changed;
}

static void bury(struct connection *connection)
{
    connection->state = DEAD;
    cds_list_del(&connection->member);
    mark_changed(connection);
}

static void fail(struct connection *connection, const char *cause)
{
    bool has_user = connection->state <= OPEN;
    bury(connection);
    if (has_user)
        connection->stream.handler->on_closed(&connection->stream, cause);
}

static void fail_with(struct connection *connection, int error)
{
    fail(connection, strerrordesc_np(error ? error : ECONNRESET));
}

static int take_error(const struct connection *connection)
{
    int error = 0;
    getsockopt(connection->descriptor, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    return error;
}

/* The stream's operations */

static bool note_queued(struct connection *connection, bool queued)
{
    connection->stream.queued_bytes = connection->queue.length;
    mark_changed(connection);
    return queued;
}

static bool stream_write(struct stream *stream, struct bytes data)
{
    struct connection *connection = connection_of(stream);
    return note_queued(connection, send_queue_append(&connection->queue, data));
}

static bool stream_write_blob(struct stream *stream, struct blob *blob, struct bytes part)
{
    struct connection *connection = connection_of(stream);
    return note_queued(connection, send_queue_append_blob(&connection->queue, blob, part));
}

static void stream_set_reading(struct stream *stream, bool reading)
{
    connection_of(stream)->reading = reading;
    mark_changed(connection_of(stream));
}

static void stream_close(struct stream *stream)
{
    struct connection *connection = connection_of(stream);
    connection->state = DELIVERING;
    connection->reading = true;
    connection->sweeps_left = DELIVERY_SWEEPS;
    cds_list_move(&connection->member, &connection->sockets->closing);
    mark_changed(connection);
}

static void stream_abort(struct stream *stream)
{
    struct connection *connection = connection_of(stream);
    struct linger at_once = {.l_onoff = true};
    setsockopt(connection->descriptor, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    bury(connection);
}

static const struct stream_ops stream_ops = {
    .name = "kernel",
    .write = stream_write,
    .write_blob = stream_write_blob,
    .set_reading = stream_set_reading,
    .close = stream_close,
    .abort = stream_abort,
};

/* Receiving */

static void read_some(struct connection *connection)
{
    struct sockets *sockets = connection->sockets;
    size_t room = MIN(ARENA_BYTES - sockets->arena_used, (size_t)READ_MAX);
    if (room < READ_MIN)
        return; /* epoll reports it again */
    char *data = sockets->arena + sockets->arena_used;
    ssize_t length = recv(connection->descriptor, data, room, 0);
    struct stream *stream = &connection->stream;
    if (length < 0) {
        if (errno != EAGAIN && errno != EINTR)
            fail_with(connection, errno);
    } else if (length == 0) {
        connection->peer_ended = true;
        mark_changed(connection);
        if (connection->state == OPEN)
            stream->handler->on_end(stream);
    } else if (connection->state == OPEN) {
        sockets->arena_used += (size_t)length;
        stream->handler->on_data(stream, (struct bytes){data, (size_t)length});
    }
}

static struct endpoint endpoint_of(int descriptor, bool of_peer)
{
    struct sockaddr_in address = {0};
    socklen_t size = sizeof address;
    if (of_peer)
        getpeername(descriptor, (struct sockaddr *)&address, &size);
    else
        getsockname(descriptor, (struct sockaddr *)&address, &size);
    if (address.sin_family == AF_UNIX) /* as local as loopback is */
        return (struct endpoint){INADDR_LOOPBACK, 0};
    return (struct endpoint){ntohl(address.sin_addr.s_addr), ntohs(address.sin_port)};
}

static void finish_connecting(struct connection *connection)
{
    int error = take_error(connection);
    if (error) {
        fail_with(connection, error);
        return;
    }
    connection->state = OPEN;
    if (connection->stream.handler->on_connected)
        connection->stream.handler->on_connected(&connection->stream);
}

static bool wants_input(const struct connection *connection)
{
    return connection->reading && !connection->peer_ended;
}

static void on_event(struct socket_watch *watch, uint32_t events)
{
    struct connection *connection = CONTAINER_OF(watch, struct connection, watch);
    if (connection->state == DEAD)
        return;
    if (events & EPOLLOUT) {
        connection->socket_full = false;
        mark_changed(connection);
    }
    if (connection->state == CONNECTING)
        finish_connecting(connection);
    else if ((events & EPOLLIN) && wants_input(connection))
        read_some(connection);
    else if (events & (EPOLLERR | EPOLLHUP))
        fail_with(connection, take_error(connection));
}

static void sweep(struct sockets *sockets)
{
    struct connection *connection, *next;
    cds_list_for_each_entry_safe (connection, next, &sockets->closing, member) {
        if (connection->sweeps_left--)
            continue;
        if (connection->state == DELIVERING) {
            metric_add(&kernel_closes_abandoned, 1);
            stream_abort(&connection->stream);
        } else {
            bury(connection);
        }
    }
}

unsigned sockets_receive(struct sockets *sockets, uint64_t now_ns)
{
    if (unlikely(now_ns >= sockets->next_sweep_ns)) {
        sockets->next_sweep_ns = now_ns + SWEEP_INTERVAL_NS;
        sweep(sockets);
    }
    sockets->arena_used = 0;
    struct epoll_event events[EVENTS_MAX];
    int count = epoll_wait(sockets->epoll, events, EVENTS_MAX, 0);
    for (int i = 0; i < count; i++) {
        struct socket_watch *watch = events[i].data.ptr;
        watch->on_event(watch, events[i].events);
    }
    return (unsigned)MAX(count, 0);
}

uint64_t sockets_next_deadline_ns(const struct sockets *sockets)
{
    return sockets->closing.next == &sockets->closing ? NEVER_NS : sockets->next_sweep_ns;
}

/* Sending */

/* True if it called the handler. */
static bool send_some(struct connection *connection)
{
    struct iovec vectors[VECTORS_MAX];
    struct msghdr message = {.msg_iov = vectors};
    message.msg_iovlen = send_queue_view(&connection->queue, vectors, VECTORS_MAX);
    size_t offered = 0;
    for (size_t i = 0; i < message.msg_iovlen; i++)
        offered += vectors[i].iov_len;
    ssize_t sent = message.msg_iovlen == 1
                       ? send(connection->descriptor, vectors[0].iov_base, offered, MSG_NOSIGNAL)
                       : sendmsg(connection->descriptor, &message, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) {
        fail_with(connection, errno);
        return true;
    }
    connection->socket_full = sent < (ssize_t)offered;
    if (sent <= 0)
        return false;
    struct stream *stream = &connection->stream;
    send_queue_drop(&connection->queue, (size_t)sent);
    stream->queued_bytes = connection->queue.length;
    connection->sweeps_left = DELIVERY_SWEEPS;
    if (connection->queue.length && !connection->socket_full)
        mark_changed(connection);
    if (connection->state != OPEN || !stream->wants_drain)
        return false;
    stream->wants_drain = false;
    stream->handler->on_drain(stream);
    return true;
}

static void go_on_closing(struct connection *connection)
{
    if (connection->queue.length)
        return;
    if (connection->peer_ended) {
        bury(connection);
    } else if (connection->state == DELIVERING) {
        shutdown(connection->descriptor, SHUT_WR);
        connection->state = LINGERING;
        connection->sweeps_left = LINGER_SWEEPS;
    }
}

static bool ask_for_events(struct connection *connection, int operation)
{
    uint32_t events =
        (wants_input(connection) ? EPOLLIN : 0) | (connection->socket_full ? EPOLLOUT : 0);
    if (likely(events == connection->events))
        return true;
    connection->events = events;
    struct epoll_event event = {.events = events, .data.ptr = &connection->watch};
    return epoll_ctl(connection->sockets->epoll, operation, connection->descriptor, &event) == 0;
}

static void free_connection(struct connection *connection)
{
    close(connection->descriptor);
    send_queue_clear(&connection->queue);
    memory_free(MEMORY_BUFFERS, connection);
    metric_add(&kernel_connections, -1);
}

static bool flush_one(struct connection *connection)
{
    connection->changed = false;
    if (connection->state == DEAD) {
        free_connection(connection);
        return false;
    }
    bool called = connection->queue.length && !connection->socket_full && send_some(connection);
    if (connection->state == DELIVERING || connection->state == LINGERING)
        go_on_closing(connection);
    if (connection->state != DEAD && !ask_for_events(connection, EPOLL_CTL_MOD))
        fail_with(connection, errno);
    return called;
}

bool sockets_flush(struct sockets *sockets)
{
    struct connection *connection = sockets->changed;
    if (!connection)
        return false;
    sockets->changed = NULL;
    sockets->changed_end = &sockets->changed;
    bool called = false;
    while (connection) {
        struct connection *next = connection->next_changed;
        called |= flush_one(connection);
        connection = next;
    }
    return called || sockets->changed;
}

/* Opening and closing */

static void set_options(int descriptor, uint32_t keepalive_s)
{
    int on = true, probes = KEEPALIVE_PROBES, idle_s = (int)MIN(keepalive_s, (uint32_t)INT16_MAX);
    int interval_s = MAX(idle_s / KEEPALIVE_PROBES, 1);
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (!idle_s)
        return;
    setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, &idle_s, sizeof idle_s);
    setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPINTVL, &interval_s, sizeof interval_s);
    setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof probes);
    setsockopt(descriptor, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
}

static struct stream *add(struct sockets *sockets, int descriptor, enum state state,
                          struct endpoint peer)
{
    struct connection *connection = memory_alloc(MEMORY_BUFFERS, sizeof *connection);
    if (!connection) {
        close(descriptor);
        return NULL;
    }
    metric_add(&kernel_connections, 1);
    *connection = (struct connection){
        .stream = {.ops = &stream_ops, .local = endpoint_of(descriptor, false), .peer = peer},
        .watch = {on_event},
        .sockets = sockets,
        .descriptor = descriptor,
        .state = state,
        .reading = true,
        .socket_full = state == CONNECTING,
    };
    if (!ask_for_events(connection, EPOLL_CTL_ADD)) {
        free_connection(connection);
        return NULL;
    }
    set_options(descriptor, sockets->keepalive_s);
    cds_list_add(&connection->member, &sockets->used);
    return &connection->stream;
}

struct stream *sockets_adopt(struct sockets *sockets, int descriptor)
{
    return add(sockets, descriptor, OPEN, endpoint_of(descriptor, true));
}

struct stream *sockets_connect(struct sockets *sockets, struct endpoint peer,
                               const struct stream_handler *handler, void *user)
{
    int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return NULL;
    struct sockaddr_in address = {AF_INET, htons(peer.port), {htonl(peer.address)}};
    if (connect(descriptor, (struct sockaddr *)&address, sizeof address) && errno != EINPROGRESS) {
        close(descriptor);
        return NULL;
    }
    struct stream *stream = add(sockets, descriptor, CONNECTING, peer);
    if (stream) {
        stream->handler = handler;
        stream->user = user;
    }
    return stream;
}

struct sockets *sockets_create(void)
{
    struct sockets *sockets = memory_alloc(MEMORY_BUFFERS, sizeof *sockets);
    if (!sockets)
        return NULL;
    memset(sockets, 0, offsetof(struct sockets, arena)); /* whose pages stay untouched until used */
    CDS_INIT_LIST_HEAD(&sockets->used);
    CDS_INIT_LIST_HEAD(&sockets->closing);
    sockets->changed_end = &sockets->changed;
    sockets->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (sockets->epoll >= 0)
        return sockets;
    memory_free(MEMORY_BUFFERS, sockets);
    return NULL;
}

void sockets_destroy(struct sockets *sockets)
{
    while (!cds_list_empty(&sockets->used))
        fail(cds_list_first_entry(&sockets->used, struct connection, member), "shutting down");
    while (!cds_list_empty(&sockets->closing))
        bury(cds_list_first_entry(&sockets->closing, struct connection, member));
    sockets_flush(sockets);
    close(sockets->epoll);
    memory_free(MEMORY_BUFFERS, sockets);
}

int sockets_descriptor(const struct sockets *sockets)
{
    return sockets->epoll;
}

bool sockets_watch(struct sockets *sockets, int descriptor, struct socket_watch *watch)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = watch};
    return epoll_ctl(sockets->epoll, EPOLL_CTL_ADD, descriptor, &event) == 0;
}

void sockets_unwatch(struct sockets *sockets, int descriptor)
{
    epoll_ctl(sockets->epoll, EPOLL_CTL_DEL, descriptor, NULL);
}

void sockets_set_keepalive(struct sockets *sockets, uint32_t idle_s)
{
    sockets->keepalive_s = idle_s;
}
