/* This machine's network devices on the PCI bus, as sysfs shows them. */
#pragma once

#include <jansson.h>
#include <net/if.h>

#include "control/ctl/node/sysfs.h"

#define PCI_DEVICES "/sys/bus/pci/devices"
#define PCI_DRIVERS "/sys/bus/pci/drivers"

enum { NICS_MAX = 1024, NIC_INTERFACES_MAX = 8, NIC_NAME_MAX = 64 };

struct nic {
    char address[NIC_NAME_MAX];
    char driver[NIC_NAME_MAX]; /* empty for none */
    char iommu_group[NIC_NAME_MAX];
    char interfaces[NIC_INTERFACES_MAX][IF_NAMESIZE];
    size_t interface_count;
    int node; /* negative if the machine does not say */
};

/* Reads them anew, in order of address. The array lasts until the next call. */
const struct nic *nics_read(size_t *count);
/* By PCI address, with or without its domain, or by interface. NULL after displaying why not. */
const struct nic *nics_find(const char *name);
/* For completion. */
json_t *nics_suggest(void);

/* Whether its driver is one that hands it to a process: vfio or uio. */
bool nic_is_for_dpdk(const struct nic *nic);
/* Whether DPDK uses it beside its kernel driver. */
bool nic_is_bifurcated(const struct nic *nic);
/* Whether vfio-pci can take it. */
bool nic_suits_vfio(const struct nic *nic);
