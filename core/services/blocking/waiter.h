/* A blocked request, as the files of core/services/blocking share it.
 *
 * A waiter stands in a queue at each of its keys (queue.c). A change that fills a key takes nothing
 * on the waiter's behalf: it summons the first in the queue, who runs its own command again, on its
 * own core, and summons the next if something is left. So an element leaves its key only for a
 * client that is still there, and the log sees an ordinary pop. To look as if waiters were served
 * at once, later commands that could tell are held back until they have been (summons.c). */
#pragma once

#include <urcu/list.h>

#include "core/services/blocking/blocking.h"

/* It leaves WAITER_WAITS once, by waiter_decide. From WAITER_TIMED_OUT on, queues pass it by. */
enum waiter_state {
    WAITER_WAITS,
    WAITER_TAKES,
    WAITER_TIMED_OUT,
    WAITER_UNBLOCKED,
    WAITER_DEMOTED,
    WAITER_GONE,
};

/* Under its key's lock. */
struct place {
    struct waiter *waiter;
    struct queue *queue; /* NULL for a repeated key, and once it has left */
    struct cds_list_head in_queue;
    uint32_t hash;
    bool is_owed; /* the waiter has been summoned to this key; under the lock of summons.c */
};

struct waiter {
    struct client *client; /* held */
    uint64_t deadline_ns;
    enum waiter_state state;
    bool has_destination;
    uint32_t destination_hash;
    struct waiter *next_departed;
    /* Under the lock of summons.c. */
    uint64_t ticket; /* 0 unless it is summoned */
    struct cds_list_head in_register, in_summoned;
    size_t place_count;
    struct place places[];
};

/* From any thread. False if another outcome came first. */
static inline bool waiter_decide(struct waiter *waiter, enum waiter_state state)
{
    enum waiter_state waits = WAITER_WAITS;
    return __atomic_compare_exchange_n(&waiter->state, &waits, state, false, __ATOMIC_RELAXED,
                                       __ATOMIC_RELAXED);
}

/* ---- queue.c. These need the key's lock. */

MUST_CHECK bool queue_join(struct place *place, const struct key *key, enum item_type type);
/* Summons the next waiter if the key holds something. */
void queue_leave(struct place *place);
struct shard *queue_shard(const struct place *place);
/* Whether nobody waits for the key's item ahead of `waiter`, which is NULL for a newcomer. */
bool queue_is_turn_of(const struct key *key, const struct waiter *waiter);

/* ---- summons.c */

void wakeup_register(struct waiter *waiter);
/* Ends any summons too. The waiter has left its queues. */
void wakeup_unregister(struct waiter *waiter);
/* These need the lock of the place's key, and the locks of all the waiter's keys. */
void wakeup_issue(struct place *place);
void wakeup_end(struct waiter *waiter);
/* The summons just issued is due to a request of that client, on this core. Takes NULL. */
void wakeup_attribute_to(struct client *client);
/* What this core summons from now on follows from that waiter's summons; NULL for nobody's. */
void wakeup_act_for(const struct waiter *waiter);
/* Decides the outcome for that client's waiter, and wakes it. False if it has none. */
bool wakeup_unblock(uint64_t client_id, enum waiter_state state);
