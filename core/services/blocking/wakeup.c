/* The registry of waiters, and the gate that keeps later commands from overtaking woken waiters.
 *
 * Each wake-up has a sequence number. A wake-up that follows from another (of the next waiter in
 * the queue, or of a waiter at a move's destination) shares its number. A request notes the last
 * number when it arrives, and is delayed until all wake-ups up to that number have ended, so newer
 * ones cannot starve it. It is delayed only if it may conflict: it names a ready key or a key that
 * a waiter will move an element to, or it looks beyond its keys. Keys are compared by some bits of
 * their hashes. The next request of the client that caused a wake-up is always delayed, so that
 * events and the log are in Redis's order too. The gate is on only while a wake-up is pending.
 *
 * The lock is held briefly, and no other lock is taken under it. */
#include <pthread.h>

#include "core/engine/client/client.h"
#include "core/engine/command/gate.h"
#include "core/services/blocking/waiter.h"

enum { SLOTS = 4096 };
#define NO_SEQUENCE UINT64_MAX
#define OWN_SEQUENCE ((uint64_t)1 << 63)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CDS_LIST_HEAD(registered);
static CDS_LIST_HEAD(woken); /* in order of sequence number */
/* The gate reads these without the lock. */
static uint64_t last_sequence, oldest_sequence = NO_SEQUENCE;
static uint32_t ready_keys[SLOTS], destinations[SLOTS];

static _Thread_local const struct waiter *acting_for;

static void add_to_slot(uint32_t *slots, uint32_t hash, int amount)
{
    STORE_RELEASE(slots[hash % SLOTS], slots[hash % SLOTS] + (uint32_t)amount);
}

static void publish_oldest(void)
{
    uint64_t oldest = cds_list_empty(&woken)
                          ? NO_SEQUENCE
                          : cds_list_first_entry(&woken, struct waiter, in_woken)->sequence;
    if ((oldest == NO_SEQUENCE) != (oldest_sequence == NO_SEQUENCE))
        gate_switch_for_all(GATE_BLOCKING, oldest != NO_SEQUENCE);
    STORE_RELEASE(oldest_sequence, oldest);
}

static void assign_sequence(struct waiter *waiter)
{
    uint64_t shared = acting_for ? acting_for->sequence : 0;
    if (waiter->sequence && (!shared || waiter->sequence <= shared))
        return;
    if (waiter->sequence)
        cds_list_del(&waiter->in_woken);
    if (!shared)
        STORE_RELEASE(last_sequence, last_sequence + 1);
    waiter->sequence = shared ? shared : last_sequence;
    cds_list_add(&waiter->in_woken,
                 shared ? (struct cds_list_head *)&acting_for->in_woken : woken.prev);
    publish_oldest();
}

static void clear_sequence(struct waiter *waiter)
{
    if (!waiter->sequence)
        return;
    for (struct place *place = waiter->places; place < waiter->places + waiter->place_count;
         place++) {
        if (place->is_ready)
            add_to_slot(ready_keys, place->hash, -1);
        place->is_ready = false;
    }
    waiter->sequence = 0;
    cds_list_del(&waiter->in_woken);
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
    if (!place->is_ready)
        add_to_slot(ready_keys, place->hash, 1);
    place->is_ready = true;
    assign_sequence(place->waiter);
    pthread_mutex_unlock(&lock);
    client_wake(place->waiter->client);
}

void wakeup_end(struct waiter *waiter)
{
    pthread_mutex_lock(&lock);
    clear_sequence(waiter);
    pthread_mutex_unlock(&lock);
}

void wakeup_register(struct waiter *waiter)
{
    pthread_mutex_lock(&lock);
    cds_list_add_tail(&waiter->in_register, &registered);
    if (waiter->has_destination)
        add_to_slot(destinations, waiter->destination_hash, 1);
    pthread_mutex_unlock(&lock);
}

void wakeup_unregister(struct waiter *waiter)
{
    pthread_mutex_lock(&lock);
    cds_list_del(&waiter->in_register);
    if (waiter->has_destination)
        add_to_slot(destinations, waiter->destination_hash, -1);
    clear_sequence(waiter);
    pthread_mutex_unlock(&lock);
}

/* A `client_id` of 0, which no client has, unblocks all clients. */
bool wakeup_unblock(uint64_t client_id, enum waiter_state state)
{
    bool found = false;
    struct waiter *waiter;
    pthread_mutex_lock(&lock);
    cds_list_for_each_entry (waiter, &registered, in_register) {
        if ((client_id == 0 || waiter->client->id == client_id) && waiter_decide(waiter, state)) {
            assign_sequence(waiter);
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

static void forget_sequence(struct client *client, void *sequence)
{
    (void)sequence;
    gate_switch(GATE_BLOCKING, client, false);
}

/* This part stores a number in place of a pointer. It is the sequence number that a delayed request
 * waits for, or OWN_SEQUENCE plus the number of a wake-up that the client's last request caused. */
CLIENT_PART(CLIENT_PART_BLOCKING, .end = forget_sequence)

struct conflict_check {
    const struct call *call;
    bool may_conflict;
};

/* A move marks its destination as ready before it leaves `destinations`, so the two must be read in
 * this order. */
static void check_key(size_t index, enum key_use use, void *context)
{
    (void)use;
    struct conflict_check *conflict_check = context;
    uint32_t slot = (uint32_t)call_hash(conflict_check->call, index) % SLOTS;
    conflict_check->may_conflict |=
        LOAD_ACQUIRE(destinations[slot]) || LOAD_ACQUIRE(ready_keys[slot]);
}

static bool may_conflict(const struct call *call)
{
    const struct command *command = call->command;
    if (command->flags & (CMD_ALL_SHARDS | CMD_ANY_SHARD) || command->more_locks ||
        command->categories & ACL_DANGEROUS)
        return true;
    struct conflict_check conflict_check = {.call = call};
    command_visit_keys(command, call->argc, call->argv, check_key, &conflict_check);
    return conflict_check.may_conflict;
}

static void hold(struct client *client, uint64_t sequence)
{
    client->parts[CLIENT_PART_BLOCKING] = (void *)(uintptr_t)sequence; // NOLINT: never followed
    gate_switch(GATE_BLOCKING, client, sequence != 0);
}

void wakeup_attribute_to(struct client *client)
{
    if (client && !acting_for)
        hold(client, OWN_SEQUENCE | LOAD_RELAXED(last_sequence));
}

/* A request that is resumed, or has failed to get its locks, already has its place in the order. */
static bool admit(struct call *call)
{
    if (call->parent || call->flags & (CALL_REPLAYS | CALL_RESUMED) || call->client->lock_failures)
        return true;
    uint64_t sequence = (uintptr_t)call->client->parts[CLIENT_PART_BLOCKING];
    bool must_wait =
        sequence & OWN_SEQUENCE && LOAD_ACQUIRE(oldest_sequence) <= sequence - OWN_SEQUENCE;
    if (!must_wait) {
        if (!sequence || sequence & OWN_SEQUENCE)
            sequence = LOAD_ACQUIRE(last_sequence);
        must_wait = LOAD_ACQUIRE(oldest_sequence) <= sequence && may_conflict(call);
    }
    must_wait &= !(call->command->flags & CMD_ALLOW_BUSY);
    hold(call->client, must_wait ? sequence : 0);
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
