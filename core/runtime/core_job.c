#include "core/runtime/core_job.h"

#include "core/runtime/core.h"
#include "core/runtime/module.h"
#include "core/runtime/task.h"

static _Thread_local struct cds_list_head active_shares;

static void attach(void)
{
    CDS_INIT_LIST_HEAD(&active_shares);
}
MODULE(core_jobs, .attach = attach)

static void run_share(struct core_job_share *share)
{
    struct core_job *core_job = share->core_job;
    if (LOAD_RELAXED(core_job->is_cancelled))
        share->due_ns = NEVER_NS;
    else if (share->due_ns <= this_core.now_ns)
        share->due_ns = core_job->step(core_job);
    if (share->due_ns != NEVER_NS)
        return;
    cds_list_del(&share->in_active);
    if (core_job->leave)
        core_job->leave(core_job);
    STORE_RELEASE(share->is_pending, false);
}

static uint64_t run_jobs(void)
{
    struct core_job_share *share, *next;
    cds_list_for_each_entry_safe (share, next, &active_shares, in_active) {
        run_share(share);
        if (&next->in_active != &active_shares && slice_is_over()) {
            cds_list_del(&active_shares); /* the list now starts with the next one */
            cds_list_add_tail(&active_shares, &next->in_active);
            return TASK_AGAIN;
        }
    }
    uint64_t due_ns = NEVER_NS;
    cds_list_for_each_entry (share, &active_shares, in_active)
        due_ns = MIN(due_ns, share->due_ns);
    return due_ns;
}
TASK(TASK_CORE_JOBS, .run = run_jobs)

static void on_arrival(struct mail *mail)
{
    cds_list_add(&CONTAINER_OF(mail, struct core_job_share, mail)->in_active, &active_shares);
    task_wake(TASK_CORE_JOBS, core_index());
}

void core_job_start(struct core_job *core_job)
{
    core_job->is_cancelled = false;
    for (unsigned core = 0; core < core_count; core++) {
        core_job->shares[core] = (struct core_job_share){
            .mail.deliver = on_arrival, .core_job = core_job, .is_pending = true};
        mail_post(core, &core_job->shares[core].mail);
    }
}

void core_job_cancel(struct core_job *core_job)
{
    if (core_job->is_cancelled || core_job_is_finished(core_job))
        return;
    STORE_RELAXED(core_job->is_cancelled, true);
    task_wake_everywhere(TASK_CORE_JOBS);
}

bool core_job_is_pending_on(const struct core_job *core_job, unsigned core)
{
    return LOAD_ACQUIRE(core_job->shares[core].is_pending);
}

bool core_job_is_finished(const struct core_job *core_job)
{
    for (unsigned core = 0; core < core_count; core++)
        if (core_job_is_pending_on(core_job, core))
            return false;
    return true;
}
