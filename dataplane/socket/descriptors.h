/* The process's file descriptors. */
#pragma once

#include "core/base/base.h"

/* Raises the limit on open files as far as is allowed, and returns it. */
int descriptors_raise_limit(void);

/* Lists the process's sockets of one family and type in ascending order, and returns their number.
 * This finds sockets that a library has opened and does not expose. */
size_t descriptors_find(int family, int type, int *found, size_t found_max);
