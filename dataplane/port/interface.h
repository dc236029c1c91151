/* The kernel's network interface beneath af_xdp or af_packet, and what those drivers do not tell
 * about it. */
#pragma once

#include "core/base/buffer.h"

struct kernel_interface {
    unsigned index;
    unsigned queue_count; /* the number of RX queues */
    bool combined_queues; /* the RX queues are paired with TX queues */
    bool is_veth;
};

/* Checks that the interface suits the port, that sockets of `family` may be opened, and that no
 * other Mayfly uses it. The claim ends with the process, however that ends. */
MUST_CHECK bool interface_claim(const char *name, int family, struct kernel_interface *interface,
                                struct buffer *error);
/* These describe the claimed interface, even if it has been renamed. Once it has been deleted or
 * moved to another namespace, it is never running again, and its MTU is 0. */
bool interface_is_running(void);
unsigned interface_mtu(void);
/* Returns whether the claimed interface is gone, and a running one has taken its name. */
bool interface_is_replaced(void);

/* Gives each queue that has no descriptor yet, up to `queue_count`, the next of this process's
 * sockets of that family. The drivers open them in the order of their queues. */
void interface_find_descriptors(int family, unsigned queue_count);
