/* Flushed partitions that a snapshot has yet to read. Eviction cannot free them, so their memory
 * leaves MEMORY_DATA at the flush, and returns when the last snapshot releases them to be freed.
 *
 * A partition's size is not recorded. Each is given a share of all data, in proportion to an
 * estimate from a few of its keys, so the sum is accurate when everything is flushed. */
#pragma once

#include "core/store/keyspace/shard.h"

/* Call this with all shards locked, before a database is flushed. A `db` of -1 means all. */
void flushed_discount_held(int db);
/* Counts a partition's `discounted_bytes` as data again. */
void flushed_recount(int64_t bytes);
/* Returns the bytes that are discounted now. Any thread may call this. */
int64_t flushed_bytes(void);
