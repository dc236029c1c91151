/* Who would suffer if a NIC changed its driver. */
#pragma once

#include "control/ctl/node/nics.h"
#include "core/base/buffer.h"

/* Whether the kernel's networking relies on it, or may; `reason` is then given a sentence. An IPv6
 * link-local address does not count, as every interface that is up has one. */
bool usage_by_kernel(const struct nic *nic, struct buffer *reason);

/* A process that has it open through vfio, uio or verbs, or 0. Only root sees those of others. */
int usage_by_process(const struct nic *nic);
