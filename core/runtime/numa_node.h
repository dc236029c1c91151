/* The NUMA node of each core. Memory that a core touches first is on its node without any help;
 * this is for memory that another thread prepares, or that is handed on once it is free. */
#pragma once

#include "core/base/base.h"

enum { NODE_ANY = -1 };

/* Before the core's memory is set up. A core that is not pinned has no node. */
void numa_pin_core(unsigned core, int cpu);
int numa_of_core(unsigned core);

/* Whoever touches these pages first, they come from that node for as long as it has any. */
void numa_prefer(void *start, size_t bytes, int node);
