/* The NUMA node of each core. Memory that a core touches first is placed on its node by the kernel.
 * These functions are for memory that another thread prepares, or that is reused by another core
 * once it is free. */
#pragma once

#include "core/base/base.h"

enum { NODE_ANY = -1 };

/* Records the core's CPU. Call it before the core's memory is set up. A core that is not pinned has
 * no node. */
void numa_pin_core(unsigned core, int cpu);
int numa_of_core(unsigned core);

/* Makes these pages come from the node while it has free memory, whichever thread touches them
 * first. */
void numa_prefer(void *start, size_t bytes, int node);
