/* DPDK's device interface. Its headers define `likely`, `unlikely` and NS_PER_S anew, which the
 * compiler allows only if they come after ours. */
#pragma once

#include "core/base/base.h"

#include <rte_ethdev.h>
