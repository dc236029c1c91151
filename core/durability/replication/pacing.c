#include "core/durability/replication/pacing.h"

#include <pthread.h>

#include "core/engine/command/gate.h"
#include "core/runtime/core.h"
#include "core/session/transaction/transaction.h"

enum {
    LAG_GROWTH_BYTES = 16 * MIB,
    /* A loop iteration may take two steps before it transmits, so the connection counts as full
     * only after more steps than that. */
    IDLE_STEPS_MAX = 3,
};
/* Writes resume if the feeding core takes no step for this long, as in a long command. */
#define HOLD_NS (10 * NS_PER_MS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int holder_count;
static uint64_t held_until_ns;

static void hold_writers(struct pacing *pacing, bool holds)
{
    if (holds)
        STORE_RELAXED(held_until_ns, this_core.now_ns + HOLD_NS);
    if (holds == pacing->holds_writers)
        return;
    pacing->holds_writers = holds;
    pthread_mutex_lock(&lock);
    holder_count += holds ? 1 : -1;
    gate_switch_for_all(GATE_FEED_PACING, holder_count > 0);
    pthread_mutex_unlock(&lock);
}

bool pacing_step(struct pacing *pacing, uint64_t lag, bool has_sent)
{
    pacing->idle_steps = has_sent ? 0 : MIN(pacing->idle_steps + 1, IDLE_STEPS_MAX);
    if (!pacing->allowed_lag || pacing->allowed_lag > lag + LAG_GROWTH_BYTES)
        pacing->allowed_lag = lag + LAG_GROWTH_BYTES;
    if (pacing->idle_steps == IDLE_STEPS_MAX)
        pacing->allowed_lag = MAX(pacing->allowed_lag, lag);
    hold_writers(pacing, lag > pacing->allowed_lag);
    return pacing->holds_writers;
}

void pacing_end(struct pacing *pacing)
{
    hold_writers(pacing, false);
}

static bool admit(struct call *call)
{
    if (call->parent || call->flags & CALL_REPLAYS ||
        !(transaction_call_flags(call) & (CMD_WRITE | CMD_MAY_REPLICATE)) ||
        this_core.now_ns >= LOAD_RELAXED(held_until_ns))
        return true;
    call_yield(call);
    return false;
}
GATE(GATE_FEED_PACING, .admit = admit)
