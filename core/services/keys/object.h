/* What OBJECT and MEMORY USAGE know, for others. */
#pragma once

#include "core/store/keyspace/item.h"

/* All that the key costs, its share of the tables included. Needs the shard's lock. */
size_t object_memory_usage(const struct item *item);
