/* Lists of CPUs, such as "2,4-7", as settings and the kernel write them. */
#pragma once

#include "core/base/bytes.h"

enum cpu_list_result { CPU_LIST_OK, CPU_LIST_MALFORMED, CPU_LIST_TOO_LONG };

/* Parses a list, keeping its order and any repeated CPUs. Each CPU is below CPU_SETSIZE. */
MUST_CHECK enum cpu_list_result cpu_list_parse(struct bytes text, int *cpus, size_t capacity,
                                               size_t *count);
