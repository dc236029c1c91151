/* The memory size of the machine, and the memory use of this process. */
#pragma once

#include "core/base/base.h"

int64_t machine_memory_bytes(void);
/* Returns the memory that this process can count on. That is the least of the machine's memory, the
 * limits of its control groups, and half of any limit on mappings: `ulimit -v`, `ulimit -d`, and
 * the commit limit under vm.overcommit_memory=2. Only half counts because neither the arena nor
 * jemalloc unmaps what it has used, and the data can move from one to the other. */
int64_t machine_memory_allowed_bytes(void);
int64_t machine_resident_bytes(void);
/* These return how much more the process may map under `ulimit -v` and `ulimit -d`. The result is
 * huge if there is no limit. */
int64_t machine_address_space_left_bytes(void);
int64_t machine_data_size_left_bytes(void);
