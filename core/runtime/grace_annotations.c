/* Tells ThreadSanitizer what liburcu guarantees, as it cannot see into the library: all that a
 * reader did before a quiescent state comes before whatever follows a later grace period. In that
 * build alone, the linker sends the calls through here (ld --wrap). */
#include "core/base/annotation.h"

#ifdef __SANITIZE_THREAD__
#include <stdlib.h>
#include <urcu/urcu-qsbr.h>

#include "core/base/base.h"

LINKER_WRAP(urcu_qsbr_quiescent_state);
LINKER_WRAP(urcu_qsbr_thread_offline);
LINKER_WRAP(urcu_qsbr_unregister_thread);
LINKER_WRAP(urcu_qsbr_synchronize_rcu);
LINKER_WRAP(urcu_qsbr_call_rcu);
LINKER_WRAP(urcu_qsbr_barrier);

static char readers, callbacks;

struct deferred {
    struct rcu_head own_head, *head;
    void (*callback)(struct rcu_head *head);
};

void wrapped_urcu_qsbr_quiescent_state(void)
{
    HAPPENS_BEFORE(&readers);
    real_urcu_qsbr_quiescent_state();
}

void wrapped_urcu_qsbr_thread_offline(void)
{
    HAPPENS_BEFORE(&readers);
    real_urcu_qsbr_thread_offline();
}

void wrapped_urcu_qsbr_unregister_thread(void)
{
    HAPPENS_BEFORE(&readers);
    real_urcu_qsbr_unregister_thread();
}

/* A thread is offline while it waits for a grace period. */
void wrapped_urcu_qsbr_synchronize_rcu(void)
{
    HAPPENS_BEFORE(&readers);
    real_urcu_qsbr_synchronize_rcu();
    HAPPENS_AFTER(&readers);
}

void wrapped_urcu_qsbr_barrier(void)
{
    HAPPENS_BEFORE(&readers);
    real_urcu_qsbr_barrier();
    HAPPENS_AFTER(&callbacks);
}

/* rcu_barrier allocates a record that liburcu's own thread frees, which would look like a race. */
const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void)
{
    return "called_from_lib:liburcu-qsbr.so\n";
}

static void run_deferred(struct rcu_head *own_head)
{
    struct deferred *deferred = CONTAINER_OF(own_head, struct deferred, own_head);
    HAPPENS_AFTER(&readers);
    deferred->callback(deferred->head);
    free(deferred);
    HAPPENS_BEFORE(&callbacks);
}

void wrapped_urcu_qsbr_call_rcu(struct rcu_head *head, void (*callback)(struct rcu_head *head))
{
    struct deferred *deferred = malloc(sizeof *deferred);
    assert(deferred);
    *deferred = (struct deferred){.head = head, .callback = callback};
    HAPPENS_BEFORE(&readers);
    real_urcu_qsbr_call_rcu(&deferred->own_head, run_deferred);
}
#endif
