/* The memory size of the machine, and the memory use of this process. */
#pragma once

#include "core/base/base.h"

int64_t machine_memory_bytes(void);
/* Returns the machine's memory, or the lowest limit of this process's control groups if less. */
int64_t machine_memory_allowed_bytes(void);
int64_t machine_resident_bytes(void);
