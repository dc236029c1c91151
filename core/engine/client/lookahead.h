/* Prefetches the memory that a batch of requests will touch before they run. It only affects speed:
 * each command still looks its key up.
 *
 * Buckets, items and the parts of collections are prefetched for the whole batch, so that their
 * cache misses overlap. A shard's own cache lines (its lock, its counts, the end of its wheel) are
 * owned by the core that wrote them last. Another core would take them back if they were prefetched
 * that early, so they are prefetched a few requests ahead. Buckets and items are prefetched again
 * at that point, because a CPU may drop some of a batch's many prefetches. */
#pragma once

#include "core/engine/command/command.h"
#include "core/store/keyspace/shard.h"

enum { LOOKAHEAD_SLOTS_MAX = 512 };

struct prefetch_slot {
    struct probe probe;
    const struct shard *shard;
    const struct partition *partition;
    const struct command *command;
    const struct bytes *member; /* the collection member that is named, or NULL */
    const struct directory *directory;
    const struct item *item; /* a guess; NULL if the table seems to have no such key */
    uint32_t hash;
};

struct lookahead {
    unsigned count, near_count, next_count; /* slots: in all, and past each prefetch stage */
    struct prefetch_slot slots[LOOKAHEAD_SLOTS_MAX];
};

void lookahead_clear(struct lookahead *ahead);
/* Hashes the request's keys into `hashes`, and prefetches their buckets. `command` may be NULL. */
void lookahead_add(struct lookahead *ahead, const struct command *command, size_t argc,
                   const struct bytes *argv, uint64_t *hashes, unsigned db);
/* Prefetches the items. Call it once the batch is complete. */
void lookahead_fetch_items(struct lookahead *ahead);

/* Call lookahead_approach before each request. `near` and `next` are the values that `count` had
 * after adding the request that is LOOKAHEAD_NEAR and LOOKAHEAD_NEXT places ahead. */
enum { LOOKAHEAD_NEAR = 2, LOOKAHEAD_NEXT = 1 };
void lookahead_approach(struct lookahead *ahead, unsigned near, unsigned next);
