/* The walk over the keyspace that writes each item of a snapshot exactly once: either when the core
 * that owns its shard reaches it, or just before its first change.
 *
 * Each shard collects its records in a chunk, under the shard's lock. The walk holds a reference to
 * every partition that existed at the snapshot point, so a partition that is flushed or swapped
 * meanwhile is still written, under the database number that it had then. */
#pragma once

#include "core/base/blob.h"
#include "core/base/buffer.h"

/* A run of whole RDB records. Its first `select_bytes` bytes select the database `first_db`. */
struct chunk {
    struct chunk *next;
    struct buffer text;
    struct blob *tail; /* a long string that ends the last record, or NULL */
    unsigned first_db, last_db, select_bytes;
};

/* Sets the snapshot point. All shards must be locked, and no walk may be running. Returns false if
 * memory has run out. */
MUST_CHECK bool walk_begin(void);
/* Wakes a paused walk, because the buffer has room again or the sink has gone. Any thread may call
 * this. */
void walk_resume(void);
/* Returns the walk's progress in percent, or -1 if none is running. Any thread may call this. */
int walk_percent(void);

/* The walk calls the following functions of snapshot.c, from any core. With WALK_DISCARDS the sink
 * has gone, and the walk only updates the items' epoch bits. */
enum walk_mode { WALK_WRITES, WALK_PAUSES, WALK_DISCARDS };
enum walk_mode snapshot_walk_mode(void);
/* Takes ownership of the chunk's content, and zeroes the chunk. */
void snapshot_add_chunk(struct chunk *chunk);
void snapshot_end_walk(void);
