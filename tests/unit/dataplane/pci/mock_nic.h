/* A NIC with the habits of drivers that qemu does not emulate. It stands in for DPDK's device
 * interface, for sysfs, and for the rest of dataplane/port. */
#pragma once

#include "dataplane/port/device.h"

enum { MOCK_QUEUES = 8 };

struct mock_nic {
    const char *kernel_driver;
    bool wants_power_of_two, has_one_interrupt;
    uint16_t mtu_max_in_truth;
    int descriptors[MOCK_QUEUES];
    /* What it has been told: */
    uint16_t queue_count, mtu;
    bool drops_when_full[MOCK_QUEUES];
    bool has_lost_a_change; /* to the interrupt mask of all its queues */
};

extern struct mock_nic mock_nic;
