/* The register of waiters, and the gate that keeps later commands from overtaking summoned ones.
 *
 * Each summons has a ticket. One that follows from another (the next in the queue, or whoever waits
 * at a move's destination) shares its ticket. A request notes the last ticket when it arrives, and
 * is held until all summonses up to that one have ended, so newer ones cannot starve it. It is held
 * only if it could tell: it names a key that is owed to a waiter or that a waiter will move an
 * element to, or it looks beyond its keys. Keys are told apart by some bits of their hashes. The
 * next request of the client that caused a summons is held whatever it is, so that events and the
 * log are in Redis's order too.
 *
 * The gate is on only while someone is summoned. The lock is held for moments, and nothing is
 * locked within it. */
#include <pthread.h>

#include "core/engine/client/client.h"
#include "core/engine/command/gate.h"
#include "core/services/blocking/waiter.h"

enum { SLOTS = 4096 };
#define NO_TICKET UINT64_MAX
#define OWN_TICKET ((uint64_t)1 << 63)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CDS_LIST_HEAD(registered);
static CDS_LIST_HEAD(summoned); /* in order of ticket */
/* The gate reads these without the lock. */
static uint64_t last_ticket, oldest_ticket = NO_TICKET;
static uint32_t owed[SLOTS], destinations[SLOTS];

static _Thread_local const struct waiter *acting_for;

static void tally(uint32_t *slots, uint32_t hash, int amount)
{
    STORE_RELEASE(slots[hash % SLOTS], slots[hash % SLOTS] + (uint32_t)amount);
}

static void publish_oldest(void)
{
    uint64_t oldest = cds_list_empty(&summoned)
                          ? NO_TICKET
                          : cds_list_first_entry(&summoned, struct waiter, in_summoned)->ticket;
    if ((oldest == NO_TICKET) != (oldest_ticket == NO_TICKET))
        gate_switch_for_all(GATE_BLOCKING, oldest != NO_TICKET);
    STORE_RELEASE(oldest_ticket, oldest);
}

static void give_ticket(struct waiter *waiter)
{
    uint64_t shared = acting_for ? acting_for->ticket : 0;
    if (waiter->ticket && (!shared || waiter->ticket <= shared))
        return;
    if (waiter->ticket)
        cds_list_del(&waiter->in_summoned);
    if (!shared)
        STORE_RELEASE(last_ticket, last_ticket + 1);
    waiter->ticket = shared ? shared : last_ticket;
    cds_list_add(&waiter->in_summoned,
                 shared ? (struct cds_list_head *)&acting_for->in_summoned : summoned.prev);
    publish_oldest();
}

static void take_ticket_back(struct waiter *waiter)
{
    if (!waiter->ticket)
        return;
    for (struct place *place = waiter->places; place < waiter->places + waiter->place_count;
         place++) {
        if (place->is_owed)
            tally(owed, place->hash, -1);
        place->is_owed = false;
    }
    waiter->ticket = 0;
    cds_list_del(&waiter->in_summoned);
    publish_oldest();
}

void wakeup_act_for(const struct waiter *waiter)
{
    acting_for = waiter;
}

void wakeup_issue(struct place *place)
{
    if (place->waiter == acting_for)
        return;
    pthread_mutex_lock(&lock);
    if (!place->is_owed)
        tally(owed, place->hash, 1);
    place->is_owed = true;
    give_ticket(place->waiter);
    pthread_mutex_unlock(&lock);
    client_wake(place->waiter->client);
}

void wakeup_end(struct waiter *waiter)
{
    pthread_mutex_lock(&lock);
    take_ticket_back(waiter);
    pthread_mutex_unlock(&lock);
}

void wakeup_register(struct waiter *waiter)
{
    pthread_mutex_lock(&lock);
    cds_list_add_tail(&waiter->in_register, &registered);
    if (waiter->has_destination)
        tally(destinations, waiter->destination_hash, 1);
    pthread_mutex_unlock(&lock);
}

void wakeup_unregister(struct waiter *waiter)
{
    pthread_mutex_lock(&lock);
    cds_list_del(&waiter->in_register);
    if (waiter->has_destination)
        tally(destinations, waiter->destination_hash, -1);
    take_ticket_back(waiter);
    pthread_mutex_unlock(&lock);
}

/* No client has the id 0: it stands for all. */
bool wakeup_unblock(uint64_t client_id, enum waiter_state state)
{
    bool found = false;
    struct waiter *waiter;
    pthread_mutex_lock(&lock);
    cds_list_for_each_entry (waiter, &registered, in_register) {
        if ((client_id == 0 || waiter->client->id == client_id) && waiter_decide(waiter, state)) {
            give_ticket(waiter);
            client_wake(waiter->client);
            found = true;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

void blocking_unblock_all(void)
{
    wakeup_unblock(0, WAITER_DEMOTED);
}

/* ---- The gate */

static void forget_ticket(struct client *client, void *ticket)
{
    (void)ticket;
    gate_switch(GATE_BLOCKING, client, false);
}

/* In place of a pointer: the ticket of a request that is held, or OWN_TICKET and the ticket of a
 * summons that the client's last request caused. */
CLIENT_PART(CLIENT_PART_BLOCKING, .end = forget_ticket)

struct inquiry {
    const struct call *call;
    bool could_tell;
};

/* A move summons those at its destination before it stops counting there: hence this order. */
static void inquire_of_key(size_t index, enum key_use use, void *context)
{
    (void)use;
    struct inquiry *inquiry = context;
    uint32_t slot = (uint32_t)call_hash(inquiry->call, index) % SLOTS;
    inquiry->could_tell |= LOAD_ACQUIRE(destinations[slot]) || LOAD_ACQUIRE(owed[slot]);
}

static bool could_tell(const struct call *call)
{
    const struct command *command = call->command;
    if (command->flags & (CMD_ALL_SHARDS | CMD_ANY_SHARD) || command->more_locks ||
        command->categories & ACL_DANGEROUS)
        return true;
    struct inquiry inquiry = {.call = call};
    command_visit_keys(command, call->argc, call->argv, inquire_of_key, &inquiry);
    return inquiry.could_tell;
}

static void hold(struct client *client, uint64_t ticket)
{
    client->parts[CLIENT_PART_BLOCKING] = (void *)(uintptr_t)ticket; // NOLINT: never followed
    gate_switch(GATE_BLOCKING, client, ticket != 0);
}

void wakeup_attribute_to(struct client *client)
{
    if (client && !acting_for)
        hold(client, OWN_TICKET | LOAD_RELAXED(last_ticket));
}

/* A request that has failed to get its locks has been here before. */
static bool admit(struct call *call)
{
    if (call->parent || call->flags & CALL_REPLAYS || call->client->lock_failures)
        return true;
    uint64_t ticket = (uintptr_t)call->client->parts[CLIENT_PART_BLOCKING];
    bool must_wait = ticket & OWN_TICKET && LOAD_ACQUIRE(oldest_ticket) <= ticket - OWN_TICKET;
    if (!must_wait) {
        if (!ticket || ticket & OWN_TICKET)
            ticket = LOAD_ACQUIRE(last_ticket);
        must_wait = LOAD_ACQUIRE(oldest_ticket) <= ticket && could_tell(call);
    }
    must_wait &= !(call->command->flags & CMD_ALLOW_BUSY);
    hold(call->client, must_wait ? ticket : 0);
    if (must_wait)
        call_yield(call);
    return !must_wait;
}

static void on_refusal(struct call *call, size_t mark)
{
    (void)mark;
    hold(call->client, 0);
}

GATE(GATE_BLOCKING, .admit = admit, .refused = on_refusal)
