/* Operations on whole databases: counting, flushing and swapping. */
#pragma once

#include "core/store/keyspace/shard.h"

struct client;

struct database_size {
    uint64_t keys, volatile_keys, deadline_sum_s;
};

/* Sums a database's counters over a range of shards. The result is exact if those shards are
 * locked. A polling core may also call this without the locks. */
struct database_size database_size(unsigned db, unsigned first_shard, unsigned count);

/* Flushing and swapping need every shard locked, and their time does not depend on the number of
 * keys. A `db` of -1 flushes all databases. */
void database_flush(int db, struct client *client);
void database_swap(unsigned first, unsigned second);
