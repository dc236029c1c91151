/* Tracks key usage for eviction. The algorithm is S3-FIFO, without a linked list through the items.
 *
 * An item's header has a use count that saturates at three. Lock-free readers increment it, so a
 * hot key's header is not written at all. Once memory is full, a new key starts on probation: its
 * hash joins a FIFO queue on the core that wrote it. Together the queues hold a tenth of the keys.
 * A key that reaches the front unused is evicted, and leaves a ghost entry. A key that was used, or
 * that has a ghost entry, joins the main set. A clock hand sweeps over that set in keymap order,
 * decrements each count, and evicts at zero. */
#pragma once

#include "core/store/eviction/policy.h"
#include "core/store/keyspace/key.h"

enum { USAGE_USES_MAX = 3, USAGE_ON_PROBATION = 4 };
static_assert((USAGE_USES_MAX | USAGE_ON_PROBATION) <= ITEM_USAGE_MASK, "both fit in the header");

static inline unsigned usage_of(const struct item *item)
{
    return item_field(item, ITEM_USAGE_SHIFT, ITEM_USAGE_MASK);
}

/* Counts a use of the item, and needs no lock. The increment is dropped if it races with any other
 * change of the header. */
static inline void usage_touch(struct item *item)
{
    uint64_t header = LOAD_RELAXED(item->header);
    if (policy_tracks_usage(policy_now()) &&
        (header >> ITEM_USAGE_SHIFT & USAGE_USES_MAX) < USAGE_USES_MAX)
        __atomic_compare_exchange_n(&item->header, &header, header + (1U << ITEM_USAGE_SHIFT),
                                    false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

/* Sets the usage field of an item that is about to be stored under the key. */
void usage_start(struct item *item, const struct key *key);

struct probationer {
    uint32_t hash;
    uint16_t shard, db;
};

/* Takes the oldest entry of this core's probation queue. Returns false unless the queue holds more
 * than this core's share of a tenth of the keys. */
bool usage_take_probationer(struct probationer *oldest);
void usage_leave_ghost(const struct key *key);

/* Sets the approximate number of keys, which determines the size of the queues and ghost tables. */
void usage_set_key_count(uint64_t count);
