/* How the items of a snapshot get written, each exactly once: by the walk of its shard's owner, or
 * by the first writer to reach it. Within core/durability/snapshot.
 *
 * A shard gathers records in a chunk, under its lock. The cut holds every partition, so one that is
 * flushed or swapped meanwhile is still walked, under the number that its database had. */
#pragma once

#include "core/base/blob.h"
#include "core/base/buffer.h"

/* Whole records. It starts with the selection of `first_db`, in `select_bytes`. */
struct chunk {
    struct chunk *next;
    struct buffer text;
    struct blob *tail; /* a long string that ends the last record, or NULL */
    unsigned first_db, last_db, select_bytes;
};

/* Makes the cut, with all shards locked and no walk going on. False if memory has run out. */
MUST_CHECK bool walk_begin(void);
/* From any thread: the walk has room again, or only has items left to mark. */
void walk_resume(void);
/* From any thread: how far the walk is, or -1 if there is none. */
int walk_percent(void);

/* What the walk asks of the stream; from any core. */
enum walk_pace { WALK_WRITES, WALK_PAUSES, WALK_DISCARDS };
enum walk_pace stream_pace(void);
/* Takes over the chunk's content, and leaves it all zero. */
void stream_add_chunk(struct chunk *chunk);
void stream_end_walk(void);
