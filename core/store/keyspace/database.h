/* Whole databases. */
#pragma once

#include "core/store/keyspace/shard.h"

struct client;

struct database_size {
    uint64_t keys, volatile_keys, deadline_sum_s;
};

/* Adds up a range of shards. Exact with them locked; a core may also ask without. */
struct database_size database_size(unsigned db, unsigned first_shard, unsigned count);

/* These need every shard locked, and take no longer for more keys. `db` is -1 for all. */
void database_flush(int db, struct client *client);
void database_swap(unsigned first, unsigned second);
