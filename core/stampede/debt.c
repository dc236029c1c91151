#include "core/stampede/debt.h"

#include "core/base/memory.h"
#include "core/worker/core.h"

/* Held by its lease and by its client, whose part points at the newest of a ring of them. */
struct debt {
    uint64_t until_ns; /* 0 once it is cleared */
    unsigned holders;
    struct debt *next;
};

static void release(struct debt *debt)
{
    if (__atomic_sub_fetch(&debt->holders, 1, __ATOMIC_ACQ_REL) == 0)
        memory_free(MEMORY_BUFFERS, debt);
}

/* Returns the ring without its oldest. */
static struct debt *drop_oldest(struct debt *newest)
{
    struct debt *oldest = newest->next;
    bool is_last = oldest == newest;
    newest->next = oldest->next;
    release(oldest);
    return is_last ? NULL : newest;
}

static void end_debts(struct client *client, void *state)
{
    (void)client;
    for (struct debt *ring = state; ring;)
        ring = drop_oldest(ring);
}
CLIENT_PART(debts, end_debts, .outlasts_reset = true)

bool client_is_in_debt(struct client *client)
{
    struct debt *ring = *client_part(client, &debts);
    while (ring && LOAD_RELAXED(ring->next->until_ns) <= this_core.now_ns)
        ring = drop_oldest(ring);
    *client_part(client, &debts) = ring;
    return ring;
}

/* The ring turns by one each time, so a long debt keeps no cleared ones behind it. */
struct debt *debt_take_on(struct client *client, uint64_t until_ns)
{
    struct debt *debt = memory_alloc(MEMORY_BUFFERS, sizeof *debt);
    if (!debt)
        return NULL;
    *debt = (struct debt){until_ns, 2, debt};
    if (client_is_in_debt(client)) {
        struct debt *oldest = ((struct debt *)*client_part(client, &debts))->next;
        debt->next = oldest->next;
        oldest->next = debt;
    }
    *client_part(client, &debts) = debt;
    return debt;
}

void debt_clear(struct debt *debt)
{
    STORE_RELAXED(debt->until_ns, 0);
    release(debt);
}
