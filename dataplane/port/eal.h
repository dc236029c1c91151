/* Starts DPDK's Environment Abstraction Layer (EAL) so that it creates no files or sockets, and
 * runs no threads on the polling CPUs. The EAL lasts until the process exits, because
 * rte_eal_cleanup would unmap memory that DPDK's interrupt thread may still be reading. */
#pragma once

#include "core/base/buffer.h"

/* Starts the EAL for one PCI device, on hugepages. */
MUST_CHECK bool eal_start_for_pci(const char *address, struct buffer *error);
/* Starts the EAL for virtual devices, on ordinary memory. No PCI device is probed. */
MUST_CHECK bool eal_start_virtual(struct buffer *error);

/* Creates a virtual device, whose name is `driver` and a number. */
MUST_CHECK bool eal_add_device(const char *driver, const char *arguments, uint16_t *port_id,
                               struct buffer *error);

/* Appends the first error that DPDK has logged since the last call, if there is one. */
void eal_take_error(struct buffer *out);
