/* DPDK's environment, set up to leave nothing behind: no files, no sockets, no threads of its own
 * on the polling CPUs. It lasts until the process exits: rte_eal_cleanup would unmap DPDK's memory
 * while its interrupt thread may still be reading it. */
#pragma once

#include "core/base/buffer.h"

/* For one PCI device, on hugepages. */
MUST_CHECK bool eal_start_for_pci(const char *address, struct buffer *error);
/* For virtual devices, on ordinary memory. No PCI device is touched. */
MUST_CHECK bool eal_start_virtual(struct buffer *error);

/* Creates a virtual device, whose name is `driver` and a number. */
MUST_CHECK bool eal_add_device(const char *driver, const char *arguments, uint16_t *port_id,
                               struct buffer *error);

/* Appends the first error that DPDK has logged since the last call, if there is one. */
void eal_take_complaint(struct buffer *out);
