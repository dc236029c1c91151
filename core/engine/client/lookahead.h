/* Brings what a batch of requests will touch into the cache before they run. It is all hints: a
 * command looks its key up again.
 *
 * Buckets, items and the parts of collections are asked for with the whole batch, so that their
 * misses overlap. A shard's own lines (its lock, its counts, the end of its wheel) are in the cache
 * of whichever core wrote to it last. Asked for so early, they would be taken away again, so that
 * is done a few requests ahead. Buckets and items are then asked for once more, since a CPU may
 * drop some of a batch's many prefetches. */
#pragma once

#include "core/engine/command/command.h"
#include "core/store/keyspace/shard.h"

enum { LOOKAHEAD_SLOTS_MAX = 512 };

struct hint {
    struct probe probe;
    const struct shard *shard;
    const struct partition *partition;
    const struct command *command;
    const struct bytes *member; /* of a collection, or NULL */
    const struct directory *directory;
    const struct item *item; /* a guess; NULL if the table seems to have no such key */
    uint32_t hash;
};

struct lookahead {
    unsigned count, near_count, next_count; /* of hints: all, and those that have had each call */
    struct hint hints[LOOKAHEAD_SLOTS_MAX];
};

void lookahead_clear(struct lookahead *ahead);
/* Hashes the request's keys into `hashes`, and asks for their buckets. `command` may be NULL. */
void lookahead_add(struct lookahead *ahead, const struct command *command, size_t argc,
                   const struct bytes *argv, uint64_t *hashes, unsigned db);
/* Once the batch is complete. */
void lookahead_fetch_items(struct lookahead *ahead);

/* Before each request. `near` and `next` are what `count` was after the request
 * that comes so many later. */
enum { LOOKAHEAD_NEAR = 2, LOOKAHEAD_NEXT = 1 };
void lookahead_approach(struct lookahead *ahead, unsigned near, unsigned next);
