/* Finds out who is using a NIC, before its driver is changed. */
#pragma once

#include "control/ctl/node/nics.h"
#include "core/base/buffer.h"

/* Whether the kernel's networking uses the NIC, or might. If so, `reason` receives a sentence. An
 * IPv6 link-local address does not count, because every interface that is up has one. */
bool usage_by_kernel(const struct nic *nic, struct buffer *reason);

/* Returns the ID of a process that has the NIC open through vfio, uio or verbs, or 0. Only root can
 * see other users' processes. */
int usage_by_process(const struct nic *nic);
