/* Makes a key's item from its value in RDB. A collection is built element by element, so whatever
 * the bytes were, it is sound. This runs on a core, and needs no lock. */
#pragma once

#include "core/store/keyspace/key.h"
#include "core/store/rdb/input.h"

/* NULL, with a fault in `input`; or NULL without one, for a collection that is empty. */
MUST_CHECK struct item *rdb_take_item(struct rdb_input *input, enum rdb_code code,
                                      struct bytes name, const struct item_times *times);

/* As key_put, but on failure all of the item is freed. */
MUST_CHECK bool rdb_store_item(struct key *key, struct item *item);
