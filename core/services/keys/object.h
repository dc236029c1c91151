/* The calculation behind MEMORY USAGE, for other modules that report the sizes of keys. */
#pragma once

#include "core/store/keyspace/item.h"

/* Returns the bytes that the key uses, including its share of the tables. The key's shard must be
 * locked. */
size_t object_memory_usage(const struct item *item);
