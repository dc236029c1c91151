/* How much memory there is. */
#pragma once

#include "core/base/base.h"

int64_t machine_memory_bytes(void);
/* The same, or the tightest limit of this process's control groups if that is less. */
int64_t machine_memory_allowed_bytes(void);
int64_t machine_resident_bytes(void);
