#include "core/store/keyspace/long_hold.h"

#include <pthread.h>

enum { KIND_BITS = 2, OVERTAKES_MAX = 8 };

/* The requester that has waited longest. One that displaces it inherits its reservations, so they
 * only grow until a requester has been served. The mutex is needed for writing. */
static struct {
    pthread_mutex_t mutex;
    const void *requester;
    unsigned failures, overtakes;
    uint64_t reserved_holds[SHARDS_MAX]; /* the last long hold seen on each reserved shard */
} oldest = {.mutex = PTHREAD_MUTEX_INITIALIZER};

enum hold_kind long_hold_kind(const struct shard *shard)
{
    uint64_t mark = LOAD_ACQUIRE(shard->long_hold);
    return mark >> KIND_BITS == LOAD_ACQUIRE(shard->sequence) ? mark % (1 << KIND_BITS)
                                                              : HOLD_IS_BRIEF;
}

/* A mark only increases, so a waiter's late mark never replaces a script's own. */
void long_hold_mark(struct shard *shard, uint64_t sequence, enum hold_kind kind)
{
    uint64_t mark = sequence << KIND_BITS | kind, old = LOAD_RELAXED(shard->long_hold);
    while (old < mark && !__atomic_compare_exchange_n(&shard->long_hold, &old, mark, true,
                                                      __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
    }
}

static bool may_reserve(const void *requester, unsigned failures)
{
    return LOAD_RELAXED(oldest.requester) == requester || failures > LOAD_RELAXED(oldest.failures);
}

void long_hold_reserve(struct shard *shard, const void *requester, unsigned failures)
{
    if (!may_reserve(requester, failures))
        return;
    pthread_mutex_lock(&oldest.mutex);
    if (may_reserve(requester, failures)) {
        uint64_t hold = LOAD_RELAXED(shard->long_hold),
                 *seen = &oldest.reserved_holds[shard->index];
        STORE_RELAXED(oldest.requester, requester);
        STORE_RELAXED(oldest.failures, failures);
        STORE_RELAXED(oldest.overtakes, oldest.overtakes + (shard->is_reserved && hold != *seen));
        STORE_RELAXED(shard->is_reserved, true);
        *seen = hold;
    }
    pthread_mutex_unlock(&oldest.mutex);
}

bool long_hold_has_reservations(void)
{
    return LOAD_RELAXED(oldest.requester);
}

void long_hold_cancel(const void *requester)
{
    if (likely(LOAD_RELAXED(oldest.requester) != requester))
        return;
    pthread_mutex_lock(&oldest.mutex);
    if (oldest.requester == requester) {
        for (struct shard *shard = shards; shard < shards + shard_count; shard++)
            if (shard->is_reserved)
                STORE_RELAXED(shard->is_reserved, false);
        STORE_RELAXED(oldest.requester, NULL);
        STORE_RELAXED(oldest.failures, 0);
        STORE_RELAXED(oldest.overtakes, 0);
    }
    pthread_mutex_unlock(&oldest.mutex);
}

bool long_hold_is_starving(const void *requester)
{
    return LOAD_RELAXED(oldest.requester) == requester &&
           LOAD_RELAXED(oldest.overtakes) >= OVERTAKES_MAX;
}
