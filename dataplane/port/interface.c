#include "dataplane/port/interface.h"

#include <linux/ethtool.h>
#include <linux/if_packet.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/un.h>
#include <unistd.h>

#include "dataplane/port/device.h"
#include "dataplane/socket/descriptors.h"

static int claim = -1; /* a socket with an abstract name; it also carries the ioctls */
/* A packet socket that receives nothing. The kernel unbinds it when the interface goes away, as it
 * does the driver's sockets, even if another interface then takes the same name and index. */
static int watch = -1;
static char interface_name[IFNAMSIZ];

static bool interface_ioctl(unsigned long command, struct ifreq *request)
{
    memcpy(request->ifr_name, interface_name, IFNAMSIZ);
    return ioctl(claim, command, request) == 0;
}

static bool ethtool_ioctl(void *command)
{
    return interface_ioctl(SIOCETHTOOL, &(struct ifreq){.ifr_data = command});
}

static bool check_privilege(int family, struct buffer *error)
{
    int probe = socket(family, SOCK_RAW | SOCK_CLOEXEC, 0);
    if (probe >= 0)
        return close(probe) == 0;
    if (errno == EAFNOSUPPORT)
        return device_fail(error, "this kernel lacks that kind of socket");
    return device_fail(error, "%s%s", strerror(errno), errno == EPERM ? "; it takes root" : "");
}

/* Abstract names, like interfaces, belong to a network namespace. */
static bool take_claim(unsigned index, struct buffer *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "mayfly/interface/%u", index);
    claim = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (claim >= 0 && bind(claim, (struct sockaddr *)&address, sizeof address) == 0)
        return true;
    return device_fail(error, "%s",
                       errno == EADDRINUSE ? "another Mayfly is using it" : strerror(errno));
}

static bool start_watching(unsigned index, struct buffer *error)
{
    struct sockaddr_ll address = {.sll_family = AF_PACKET, .sll_ifindex = (int)index};
    watch = socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return (watch >= 0 && bind(watch, (struct sockaddr *)&address, sizeof address) == 0) ||
           device_fail(error, "no packet socket to watch the interface (%s)", strerror(errno));
}

static bool check_link_layer(struct buffer *error)
{
    struct ifreq request = {0};
    if (!interface_ioctl(SIOCGIFHWADDR, &request) || request.ifr_hwaddr.sa_family != ARPHRD_ETHER)
        return device_fail(error, "%s is not an Ethernet interface", interface_name);
    if (interface_ioctl(SIOCGIFMTU, &request) && request.ifr_mtu < device.config.mtu)
        return device_fail(error, "its MTU is %d, below dataplane-mtu; try: ip link set %s mtu %u",
                           request.ifr_mtu, interface_name, device.config.mtu);
    return true;
}

bool interface_claim(const char *name, int family, struct kernel_interface *interface,
                     struct buffer *error)
{
    unsigned index = strlen(name) < IFNAMSIZ ? if_nametoindex(name) : 0;
    if (!index)
        return device_fail(error, "there is no such interface");
    (void)snprintf(interface_name, sizeof interface_name, "%s", name);
    if (!check_privilege(family, error) || !take_claim(index, error) || !check_link_layer(error) ||
        !start_watching(index, error))
        return false;
    /* An interface that supports neither request has one queue and is not a veth. */
    struct ethtool_channels channels = {.cmd = ETHTOOL_GCHANNELS};
    struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};
    ethtool_ioctl(&channels);
    ethtool_ioctl(&driver);
    *interface = (struct kernel_interface){
        .index = index,
        .queue_count = MAX(channels.combined_count + channels.rx_count, 1U),
        .combined_queues = channels.rx_count == 0,
        .is_veth = strcmp(driver.driver, "veth") == 0,
    };
    return true;
}

/* Returns the claimed interface's index, or -1 if it is gone. */
static int watched_index(void)
{
    struct sockaddr_ll address = {.sll_ifindex = -1};
    getsockname(watch, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return address.sll_ifindex;
}

static bool watched_ioctl(unsigned long command, struct ifreq *request)
{
    request->ifr_ifindex = watched_index();
    return ioctl(claim, SIOCGIFNAME, request) == 0 && ioctl(claim, command, request) == 0;
}

bool interface_is_running(void)
{
    struct ifreq request = {0};
    return watched_ioctl(SIOCGIFFLAGS, &request) && (request.ifr_flags & IFF_RUNNING);
}

unsigned interface_mtu(void)
{
    struct ifreq request = {0};
    return watched_ioctl(SIOCGIFMTU, &request) ? (unsigned)request.ifr_mtu : 0;
}

bool interface_is_replaced(void)
{
    struct ifreq request = {0};
    return watched_index() < 0 && interface_ioctl(SIOCGIFFLAGS, &request) &&
           (request.ifr_flags & IFF_RUNNING);
}

void interface_find_descriptors(int family, unsigned queue_count)
{
    int found[QUEUES_MAX];
    size_t count = descriptors_find(family, SOCK_RAW, found, QUEUES_MAX);
    for (unsigned queue = 0; queue < queue_count; queue++) {
        for (size_t i = 0; i < count; i++) {
            if (found[i] >= 0 && device.queues[queue].descriptor < 0)
                device.queues[queue].descriptor = found[i];
            if (device.queues[queue].descriptor == found[i])
                found[i] = -1;
        }
    }
}
