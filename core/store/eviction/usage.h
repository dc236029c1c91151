/* What eviction knows of how keys are used: S3-FIFO, without a list through the items.
 *
 * An item's header has a count of uses, up to three, which lock-free readers raise; a hot key's
 * header is therefore not written at all. Once memory is full, a new key is on probation: its hash
 * joins a queue on the core that wrote it, a tenth as long as there are keys. If it is not used by
 * the time that it comes up, it is evicted and leaves a ghost. A key that was used, or that has a
 * ghost, joins the others, over which a hand sweeps in the tables' order, lowering each count and
 * evicting at zero. */
#pragma once

#include "core/store/eviction/policy.h"
#include "core/store/keyspace/key.h"

enum { USAGE_USES_MAX = 3, USAGE_ON_PROBATION = 4 };
static_assert((USAGE_USES_MAX | USAGE_ON_PROBATION) <= ITEM_USAGE_MASK, "both fit in the header");

static inline unsigned usage_of(const struct item *item)
{
    return item_field(item, ITEM_USAGE_SHIFT, ITEM_USAGE_MASK);
}

/* Needs no lock. It loses to any other change of the header. */
static inline void usage_touch(struct item *item)
{
    uint64_t header = LOAD_RELAXED(item->header);
    if (policy_tracks_usage(policy_now()) &&
        (header >> ITEM_USAGE_SHIFT & USAGE_USES_MAX) < USAGE_USES_MAX)
        __atomic_compare_exchange_n(&item->header, &header, header + (1U << ITEM_USAGE_SHIFT),
                                    false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

/* For an item that is about to become the key's. */
void usage_start(struct item *item, const struct key *key);

struct probationer {
    uint32_t hash;
    uint16_t shard, db;
};

/* Takes this core's oldest, if it has more than its share of a tenth of the keys. */
bool usage_take_probationer(struct probationer *oldest);
void usage_leave_ghost(const struct key *key);

/* Tells about how many keys there are, which sizes the queues and the ghosts. */
void usage_set_key_count(uint64_t count);
