#include "core/services/stampede/held_lease.h"

#include "core/base/memory.h"
#include "core/runtime/core.h"

/* Held by its lease and by its client, whose part points at the newest of a ring of them. */
struct held_lease {
    uint64_t until_ns; /* 0 once it is cleared */
    unsigned refcount;
    struct held_lease *next;
};

static void release(struct held_lease *debt)
{
    if (__atomic_sub_fetch(&debt->refcount, 1, __ATOMIC_ACQ_REL) == 0)
        memory_free(MEMORY_BUFFERS, debt);
}

/* Returns the ring without its oldest. */
static struct held_lease *drop_oldest(struct held_lease *newest)
{
    struct held_lease *oldest = newest->next;
    bool is_last = oldest == newest;
    newest->next = oldest->next;
    release(oldest);
    return is_last ? NULL : newest;
}

static void end_debts(struct client *client, void *state)
{
    (void)client;
    for (struct held_lease *ring = state; ring;)
        ring = drop_oldest(ring);
}
CLIENT_PART(CLIENT_PART_LEASES, .end = end_debts, .outlasts_reset = true)

bool client_holds_lease(struct client *client)
{
    struct held_lease *ring = client->parts[CLIENT_PART_LEASES];
    while (ring && LOAD_RELAXED(ring->next->until_ns) <= this_core.now_ns)
        ring = drop_oldest(ring);
    client->parts[CLIENT_PART_LEASES] = ring;
    return ring;
}

/* The ring turns by one each time, so a long debt keeps no cleared ones behind it. */
struct held_lease *held_lease_add(struct client *client, uint64_t until_ns)
{
    struct held_lease *debt = memory_alloc(MEMORY_BUFFERS, sizeof *debt);
    if (!debt)
        return NULL;
    *debt = (struct held_lease){.until_ns = until_ns, .refcount = 2, .next = debt};
    if (client_holds_lease(client)) {
        struct held_lease *oldest = ((struct held_lease *)client->parts[CLIENT_PART_LEASES])->next;
        debt->next = oldest->next;
        oldest->next = debt;
    }
    client->parts[CLIENT_PART_LEASES] = debt;
    return debt;
}

void held_lease_clear(struct held_lease *debt)
{
    STORE_RELAXED(debt->until_ns, 0);
    release(debt);
}
