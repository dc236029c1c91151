#include "core/worker/errand.h"

#include "core/worker/core.h"
#include "core/worker/module.h"
#include "core/worker/task.h"

static _Thread_local struct cds_list_head turns;

static void attach(void)
{
    CDS_INIT_LIST_HEAD(&turns);
}
MODULE(errand_module, .attach = attach)

static void take_turn(struct errand_share *share)
{
    struct errand *errand = share->errand;
    if (LOAD_RELAXED(errand->is_cancelled))
        share->due_ns = NEVER_NS;
    else if (share->due_ns <= this_core.now_ns)
        share->due_ns = errand->step(errand);
    if (share->due_ns != NEVER_NS)
        return;
    cds_list_del(&share->in_turn);
    if (errand->leave)
        errand->leave(errand);
    STORE_RELEASE(share->is_pending, false);
}

static uint64_t run_errands(void)
{
    struct errand_share *share, *next;
    cds_list_for_each_entry_safe (share, next, &turns, in_turn) {
        take_turn(share);
        if (&next->in_turn != &turns && slice_is_over()) {
            cds_list_del(&turns); /* the list now starts with the next one */
            cds_list_add_tail(&turns, &next->in_turn);
            return TASK_AGAIN;
        }
    }
    uint64_t due_ns = NEVER_NS;
    cds_list_for_each_entry (share, &turns, in_turn)
        due_ns = MIN(due_ns, share->due_ns);
    return due_ns;
}
TASK(errand_runner, run_errands)

static void on_arrival(struct mail *mail)
{
    cds_list_add(&CONTAINER_OF(mail, struct errand_share, mail)->in_turn, &turns);
    task_wake(&errand_runner, this_core.index);
}

void errand_start(struct errand *errand)
{
    errand->is_cancelled = false;
    for (unsigned core = 0; core < core_count; core++) {
        errand->shares[core] =
            (struct errand_share){.mail.deliver = on_arrival, .errand = errand, .is_pending = true};
        mail_post(core, &errand->shares[core].mail);
    }
}

void errand_cancel(struct errand *errand)
{
    if (errand->is_cancelled || errand_is_finished(errand))
        return;
    STORE_RELAXED(errand->is_cancelled, true);
    task_wake_everywhere(&errand_runner);
}

bool errand_is_pending_on(const struct errand *errand, unsigned core)
{
    return LOAD_ACQUIRE(errand->shares[core].is_pending);
}

bool errand_is_finished(const struct errand *errand)
{
    for (unsigned core = 0; core < core_count; core++)
        if (errand_is_pending_on(errand, core))
            return false;
    return true;
}
