#include "core/services/stampede/held_lease.h"

#include "core/base/memory.h"
#include "core/runtime/core.h"

/* The lease and the client each hold a reference. A client's held leases form a ring, and its part
 * points at the newest. */
struct held_lease {
    uint64_t until_ns; /* 0 once it is cleared */
    unsigned refcount;
    struct held_lease *next;
};

static void release(struct held_lease *held_lease)
{
    if (__atomic_sub_fetch(&held_lease->refcount, 1, __ATOMIC_ACQ_REL) == 0)
        memory_free(MEMORY_BUFFERS, held_lease);
}

/* Removes the oldest entry, and returns the remaining ring or NULL. */
static struct held_lease *drop_oldest(struct held_lease *newest)
{
    struct held_lease *oldest = newest->next;
    bool is_last = oldest == newest;
    newest->next = oldest->next;
    release(oldest);
    return is_last ? NULL : newest;
}

static void release_all(struct client *client, void *state)
{
    (void)client;
    for (struct held_lease *ring = state; ring;)
        ring = drop_oldest(ring);
}
CLIENT_PART(CLIENT_PART_LEASES, .end = release_all, .outlasts_reset = true)

bool client_holds_lease(struct client *client)
{
    struct held_lease *ring = client->parts[CLIENT_PART_LEASES];
    while (ring && LOAD_RELAXED(ring->next->until_ns) <= this_core.now_ns)
        ring = drop_oldest(ring);
    client->parts[CLIENT_PART_LEASES] = ring;
    return ring;
}

/* Each addition rotates the ring by one, so that cleared entries do not pile up behind a long
 * lease. */
struct held_lease *held_lease_add(struct client *client, uint64_t until_ns)
{
    struct held_lease *held_lease = memory_alloc(MEMORY_BUFFERS, sizeof *held_lease);
    if (!held_lease)
        return NULL;
    *held_lease = (struct held_lease){.until_ns = until_ns, .refcount = 2, .next = held_lease};
    if (client_holds_lease(client)) {
        struct held_lease *oldest = ((struct held_lease *)client->parts[CLIENT_PART_LEASES])->next;
        held_lease->next = oldest->next;
        oldest->next = held_lease;
    }
    client->parts[CLIENT_PART_LEASES] = held_lease;
    return held_lease;
}

void held_lease_clear(struct held_lease *held_lease)
{
    STORE_RELAXED(held_lease->until_ns, 0);
    release(held_lease);
}
