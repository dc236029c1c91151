/* The process's file descriptors. */
#pragma once

#include "core/base/base.h"

/* Raises the limit on open files as far as is allowed, and returns it. */
int descriptors_raise_limit(void);

/* Lists our sockets of one kind in rising order, and returns how many it set. It is how we find
 * those that a library has opened and does not show. */
size_t descriptors_find(int family, int type, int *found, size_t found_max);
