#include "control/ctl/node/usage.h"

#include <arpa/inet.h>
#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { DUMP_BYTES = 32 * 1024 };

struct search {
    unsigned index; /* of the interface */
    char found[INET6_ADDRSTRLEN + sizeof "the address "];
};

/* If both attributes are present, IFA_ADDRESS is the peer's address, and the later IFA_LOCAL
 * replaces it. */
static int keep_address(const struct nlattr *attribute, void *address)
{
    if (mnl_attr_get_type(attribute) == IFA_ADDRESS || mnl_attr_get_type(attribute) == IFA_LOCAL)
        *(const void **)address = mnl_attr_get_payload(attribute);
    return MNL_CB_OK;
}

static int see_address(const struct nlmsghdr *message, void *context)
{
    struct search *search = context;
    const struct ifaddrmsg *header = mnl_nlmsg_get_payload(message);
    if (header->ifa_index != search->index ||
        (header->ifa_family == AF_INET6 && header->ifa_scope == RT_SCOPE_LINK))
        return MNL_CB_OK;
    const void *address = NULL;
    mnl_attr_parse(message, sizeof *header, keep_address, &address);
    char text[INET6_ADDRSTRLEN] = "";
    if (address)
        inet_ntop(header->ifa_family, address, text, sizeof text);
    (void)snprintf(search->found, sizeof search->found, "the address %s", text);
    return MNL_CB_STOP;
}

static int stop_at_interface(const struct nlattr *attribute, void *context)
{
    const struct search *search = context;
    uint16_t type = mnl_attr_get_type(attribute);
    if (type == RTA_OIF && mnl_attr_get_u32(attribute) == search->index)
        return MNL_CB_STOP;
    const char *hops = mnl_attr_get_payload(attribute);
    for (size_t at = 0; type == RTA_MULTIPATH && at < mnl_attr_get_payload_len(attribute);) {
        const struct rtnexthop *hop = (const void *)(hops + at);
        if ((unsigned)hop->rtnh_ifindex == search->index)
            return MNL_CB_STOP;
        at += hop->rtnh_len;
    }
    return MNL_CB_OK;
}

/* Looks for a route through the interface. Routes that the kernel derives from addresses are
 * skipped. */
static int see_route(const struct nlmsghdr *message, void *context)
{
    struct search *search = context;
    const struct rtmsg *route = mnl_nlmsg_get_payload(message);
    if (route->rtm_protocol == RTPROT_KERNEL || route->rtm_type != RTN_UNICAST ||
        mnl_attr_parse(message, sizeof *route, stop_at_interface, search) != MNL_CB_STOP)
        return MNL_CB_OK;
    (void)snprintf(search->found, sizeof search->found, "a route");
    return MNL_CB_STOP;
}

/* Passes a netlink dump of all address families and routing tables to `see`. On failure it returns
 * false and sets errno. */
static bool dump(uint16_t type, mnl_cb_t see, struct search *search)
{
    struct mnl_socket *kernel = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
    if (!kernel)
        return false;
    _Alignas(struct nlmsghdr) char bytes[DUMP_BYTES];
    struct nlmsghdr *request = mnl_nlmsg_put_header(bytes);
    request->nlmsg_type = type;
    request->nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP;
    mnl_nlmsg_put_extra_header(request, sizeof(struct rtgenmsg));
    int result =
        mnl_socket_sendto(kernel, request, request->nlmsg_len) < 0 ? MNL_CB_ERROR : MNL_CB_OK;
    while (result == MNL_CB_OK) {
        ssize_t length = mnl_socket_recvfrom(kernel, bytes, sizeof bytes);
        result = length < 0 ? MNL_CB_ERROR : mnl_cb_run(bytes, (size_t)length, 0, 0, see, search);
    }
    mnl_socket_close(kernel);
    return result == MNL_CB_STOP;
}

static void explain_interface(const char *name, struct buffer *reason)
{
    struct search search = {.index = if_nametoindex(name)};
    glob_t uppers = sysfs_find("/sys/class/net/%s/upper_*", name);
    if (!search.index || !dump(RTM_GETADDR, see_address, &search) ||
        (!search.found[0] && !dump(RTM_GETROUTE, see_route, &search)))
        buffer_printf(reason, "%s cannot be examined: %s", name, strerror(errno));
    else if (search.found[0])
        buffer_printf(reason, "%s carries %s", name, search.found);
    else if (uppers.gl_pathc)
        buffer_printf(reason, "%s carries %s", name,
                      basename(uppers.gl_pathv[0]) + strlen("upper_"));
    globfree(&uppers);
}

bool usage_by_kernel(const struct nic *nic, struct buffer *reason)
{
    if (!nic->driver[0] || nic_is_for_dpdk(nic))
        return false;
    if (!nic->interface_count)
        buffer_printf(reason, "its interface is not in this network namespace");
    for (size_t i = 0; i < nic->interface_count && !reason->length; i++)
        explain_interface(nic->interfaces[i], reason);
    return reason->length || reason->failed;
}

/* Finds the file that a process opens to use the NIC: the IOMMU group's file for vfio, or the
 * device's own file for uio and verbs. */
static glob_t find_device_file(const struct nic *nic)
{
    glob_t own = sysfs_find(PCI_DEVICES "/%s/{uio,infiniband_verbs}/*", nic->address);
    glob_t files = own.gl_pathc ? sysfs_find("/dev/{,infiniband/}%s", basename(own.gl_pathv[0]))
                                : sysfs_find("/dev/vfio/{,noiommu-}%s", nic->iommu_group);
    globfree(&own);
    return files;
}

int usage_by_process(const struct nic *nic)
{
    if (!nic_is_for_dpdk(nic) && !nic_is_bifurcated(nic))
        return 0;
    glob_t files = find_device_file(nic);
    glob_t descriptors = sysfs_find("/proc/[0-9]*/fd/*");
    int process = 0;
    for (size_t i = 0; files.gl_pathc && !process && i < descriptors.gl_pathc; i++) {
        char target[PATH_MAX] = "";
        (void)!readlink(descriptors.gl_pathv[i], target, sizeof target - 1);
        if (strcmp(target, files.gl_pathv[0]) == 0)
            process = (int)strtol(descriptors.gl_pathv[i] + strlen("/proc/"), NULL, 10);
    }
    globfree(&descriptors);
    globfree(&files);
    return process;
}
