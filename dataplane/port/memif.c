/* memif:SOCKET. Frames pass through memory shared with one other process on this machine.
 *
 * The driver handles its control socket on DPDK's interrupt thread, and when the peer leaves it
 * unmaps the shared memory there, without regard for a core that is reading it. So we keep that
 * thread in a callback of ours, the gate. When a control socket has news, the gate pauses the
 * lanes, lets the thread go for a moment, and catches it again with an alarm. */
#include <poll.h>
#include <rte_alarm.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "dataplane/port/eal.h"
#include "dataplane/port/ethdev.h"
#include "dataplane/socket/descriptors.h"
#include "dataplane/socket/unix_path.h"

enum { GATE_OPEN_US = 1000, CONTROL_SOCKETS_MAX = 64 };

static int gate_end = -1; /* readable once the gate is to stay shut */
static sem_t gate_shut;

/* False if the gate is to stay shut. Entered and left with the lanes paused. */
static bool wait_for_news(void)
{
    int sockets[CONTROL_SOCKETS_MAX];
    size_t count = descriptors_find(AF_UNIX, SOCK_SEQPACKET, sockets, CONTROL_SOCKETS_MAX);
    struct pollfd watched[CONTROL_SOCKETS_MAX + 1] = {{.fd = gate_end, .events = POLLIN}};
    for (size_t i = 0; i < count; i++)
        watched[i + 1] = (struct pollfd){.fd = sockets[i], .events = POLLIN};
    lanes_resume();
    poll(watched, count + 1, count ? -1 : PORT_HOUSEKEEPING_INTERVAL_MS);
    lanes_pause();
    return !watched[0].revents;
}

static void keep_gate(void *unused)
{
    while (wait_for_news())
        if (rte_eal_alarm_set(GATE_OPEN_US, keep_gate, unused) == 0)
            return;
    sem_post(&gate_shut);
    for (;;)
        pause();
}

static bool start_gate(void)
{
    gate_end = eventfd(0, EFD_CLOEXEC);
    sem_init(&gate_shut, 0, 0);
    lanes_pause();
    if (gate_end >= 0 && rte_eal_alarm_set(GATE_OPEN_US, keep_gate, NULL) == 0)
        return true;
    gate_end = -1;
    return false;
}

/* Closing frees what the interrupt thread would use, so it stays in the gate until we exit. */
static void shut_gate(void)
{
    if (gate_end < 0)
        return;
    eventfd_write(gate_end, 1);
    while (sem_wait(&gate_shut) != 0)
        continue;
}

static bool open_memif(const char *path, struct buffer *error)
{
    /* The driver wants a whole path, and `dir` may change before it removes the socket. */
    char directory[PATH_MAX] = "", arguments[2 * PATH_MAX];
    if (path[0] != '/' && !getcwd(directory, sizeof directory))
        return device_fail(error, "%s", strerror(errno));
    if (strlen(directory) + 1 + strlen(path) >= sizeof((struct sockaddr_un){0}.sun_path) ||
        strpbrk(directory, ",=[]"))
        return device_fail(error, "the socket's whole path must be short and plain");
    bool client = device.config.memif_client;
    const char *problem = client ? NULL : unix_path_make_free(path);
    if (problem)
        return device_fail(error, "%s", problem);
    (void)snprintf(arguments, sizeof arguments, "role=%s,socket-abstract=no,socket=%s%s%s",
                   client ? "client" : "server", directory, directory[0] ? "/" : "", path);
    uint16_t port_id;
    if (!eal_start_virtual(error))
        return false;
    mode_t old_mask = umask(S_IRWXG | S_IRWXO); /* the peer is trusted with our memory */
    bool added = eal_add_device("net_memif", arguments, &port_id, error);
    umask(old_mask);
    /* The peer decides how many rings there are, and one is all that we can count on. */
    if (!added || !ethdev_start_copying(port_id, 1, device_frame_max(), error))
        return false;
    return start_gate() || device_fail(error, "its control socket cannot be watched");
}

const struct device_kind memif_kind = {
    .prefix = "memif:",
    .open = open_memif,
    .before_close = shut_gate,
};
