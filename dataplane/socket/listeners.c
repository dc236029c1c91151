#include "dataplane/socket/listeners.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "core/base/annotation.h"
#include "core/base/log.h"
#include "core/engine/client/client.h"
#include "core/runtime/stats/metric.h"
#include "dataplane/socket/bind.h"
#include "dataplane/socket/descriptors.h"
#include "dataplane/socket/unix_listener.h"

enum {
    LISTENERS_MAX = 32,
    ACCEPTS_PER_ITERATION = 32,
    /* This many descriptors are reserved for snapshots, the log, replication and the admin
     * socket. */
    DESCRIPTORS_RESERVED = 32,
    ACCEPT_PAUSE_MS = 100,
};

METRIC(kernel_refused_no_descriptor, "dataplane", METRIC_COUNTER,
       "Clients of kernel sockets refused at the limit on open files.")
METRIC(kernel_accept_failures, "dataplane", METRIC_COUNTER,
       "Times that accepting paused because the system was out of resources.")

struct listener {
    struct socket_watch watch;
    int descriptor;
};

struct receiver {
    struct socket_watch watch;
    struct sockets *sockets;
    int pipe[2]; /* carries accepted descriptors from core 0 */
};

static struct listener listeners[LISTENERS_MAX];
static struct receiver receivers[CORES_MAX];
static struct listener pause_timer = {.descriptor = -1};
static unsigned listener_count, receiver_count, next_receiver;
static int descriptor_limit;
static void (*accept_stream)(struct stream *stream);

static void take(struct receiver *receiver, int descriptor)
{
    struct stream *stream = sockets_adopt(receiver->sockets, descriptor);
    if (stream && stream->local.port)
        accept_stream(stream);
    else if (stream) /* from the Unix socket, which never has TLS */
        client_accept(stream);
}

static void on_dispatched(struct socket_watch *watch, uint32_t events)
{
    (void)events;
    struct receiver *receiver = CONTAINER_OF(watch, struct receiver, watch);
    int descriptors[ACCEPTS_PER_ITERATION];
    ssize_t size = read(receiver->pipe[0], descriptors, sizeof descriptors);
    HAPPENS_AFTER(receiver);
    for (ssize_t i = 0; i < size / (ssize_t)sizeof(int); i++)
        take(receiver, descriptors[i]);
}

static void dispatch(int descriptor)
{
    unsigned core = next_receiver++ % receiver_count;
    HAPPENS_BEFORE(&receivers[core]); /* the pipe orders it */
    if (core == 0 || write(receivers[core].pipe[1], &descriptor, sizeof descriptor) < 0)
        take(&receivers[0], descriptor);
}

static void refuse(int descriptor)
{
    static const char reply[] = "-ERR max number of clients reached\r\n";
    static bool warned;
    if (!warned)
        log_line(LOG_LEVEL_WARNING,
                 "Refusing clients: the limit of %d open files (ulimit -n) is near",
                 descriptor_limit);
    warned = true;
    metric_add(&kernel_refused_no_descriptor, 1);
    send(descriptor, reply, sizeof reply - 1, MSG_NOSIGNAL);
    close(descriptor);
}

/* A listener that cannot accept stays readable, and would keep its core spinning. */
static void pause_accepting(void)
{
    metric_add(&kernel_accept_failures, 1);
    for (unsigned i = 0; i < listener_count; i++)
        sockets_unwatch(receivers[0].sockets, listeners[i].descriptor);
    struct itimerspec delay = {.it_value.tv_nsec = ACCEPT_PAUSE_MS * NS_PER_MS};
    timerfd_settime(pause_timer.descriptor, 0, &delay, NULL);
}

static bool watch_listeners(void)
{
    for (unsigned i = 0; i < listener_count; i++)
        if (!sockets_watch(receivers[0].sockets, listeners[i].descriptor, &listeners[i].watch))
            return false;
    return true;
}

static void on_pause_over(struct socket_watch *watch, uint32_t events)
{
    (void)watch, (void)events;
    uint64_t expirations;
    if (read(pause_timer.descriptor, &expirations, sizeof expirations) > 0 && !watch_listeners())
        pause_accepting();
}

static void on_acceptable(struct socket_watch *watch, uint32_t events)
{
    (void)events;
    const struct listener *listener = CONTAINER_OF(watch, struct listener, watch);
    for (unsigned i = 0; i < ACCEPTS_PER_ITERATION; i++) {
        int descriptor = accept4(listener->descriptor, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (descriptor < 0) {
            if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)
                pause_accepting();
            return;
        }
        /* The kernel gives out the lowest free number. */
        if (descriptor >= descriptor_limit - DESCRIPTORS_RESERVED)
            refuse(descriptor);
        else
            dispatch(descriptor);
    }
}

bool listeners_attach(unsigned core, struct sockets *sockets)
{
    struct receiver *receiver = &receivers[core];
    receiver->sockets = sockets;
    if (core != 0)
        return sockets_watch(sockets, receiver->pipe[0], &receiver->watch);
    return sockets_watch(sockets, pause_timer.descriptor, &pause_timer.watch) && watch_listeners();
}

static bool add_listener(int descriptor)
{
    if (listener_count == LISTENERS_MAX)
        return false;
    listeners[listener_count++] =
        (struct listener){.watch = {.on_event = on_acceptable}, .descriptor = descriptor};
    return true;
}

bool listeners_prepare(unsigned core_count, void (*accept)(struct stream *stream),
                       struct buffer *error)
{
    descriptor_limit = descriptors_raise_limit();
    accept_stream = accept;
    pause_timer = (struct listener){
        .watch = {.on_event = on_pause_over},
        .descriptor = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)};
    while (pause_timer.descriptor >= 0 && receiver_count < core_count &&
           pipe2(receivers[receiver_count].pipe, O_NONBLOCK | O_CLOEXEC) == 0)
        receivers[receiver_count++].watch.on_event = on_dispatched;
    if (receiver_count < core_count) {
        buffer_printf(error, "Cannot prepare the kernel sockets: %s", strerror(errno));
        return false;
    }
    if (!unix_listener_is_wanted())
        return true;
    int descriptor = unix_listener_open(error);
    return descriptor >= 0 && add_listener(descriptor);
}

bool listeners_open(const char *addresses, uint16_t port, int backlog, struct buffer *error)
{
    struct binding binding = {.port = port,
                              .backlog = backlog,
                              .purpose = "through kernel sockets",
                              .take = add_listener};
    return bind_all(addresses, &binding, error);
}

void listeners_close(void)
{
    unix_listener_remove();
    while (listener_count)
        close(listeners[--listener_count].descriptor);
    while (receiver_count) {
        const int *ends = receivers[--receiver_count].pipe;
        for (int descriptor; read(ends[0], &descriptor, sizeof descriptor) > 0;)
            close(descriptor);
        close(ends[0]);
        close(ends[1]);
    }
    if (pause_timer.descriptor >= 0)
        close(pause_timer.descriptor);
    pause_timer.descriptor = -1;
}
