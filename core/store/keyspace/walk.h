/* A core's walk through the live keys of its own shards, a few at a time. */
#pragma once

#include "core/store/keyspace/key.h"

/* Runs under the shard's lock, for each key that is there throughout. It may change the key's times
 * or its object. */
typedef void key_walk_visitor(struct key *key);

/* All zero but `visit` is a finished walk; set `shards_left` to SHARDS_PER_CORE to start one. */
struct key_walk {
    key_walk_visitor *visit;
    unsigned
        shards_left; /* once another thread sees this at 0, it sees all that the visitor wrote */
    unsigned db;
    uint64_t cursor;
};

/* Walks for a slice, and returns what a task does. NEVER_NS once the walk is finished. */
uint64_t key_walk_continue(struct key_walk *walk);
