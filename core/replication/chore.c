#include "core/replication/chore.h"

#include "core/worker/core.h"

static void run_now(struct chore *chore)
{
    if (!chore->is_running)
        return;
    uint64_t again_ns = chore->run();
    if (again_ns == NEVER_NS)
        timer_stop(&chore->timer);
    else
        timer_set(&chore->timer, MAX(again_ns, this_core.now_ns + 1));
}

static void on_timer(struct timer *timer)
{
    run_now(CONTAINER_OF(timer, struct chore, timer));
}

static void on_mail(struct mail *mail)
{
    struct chore *chore = CONTAINER_OF(mail, struct chore, mail);
    (void)__atomic_exchange_n(&chore->is_posted, false, __ATOMIC_ACQ_REL);
    run_now(chore);
}

void chore_start(struct chore *chore, uint64_t (*run)(void))
{
    chore->run = run;
    chore->core = this_core.index;
    chore->mail.deliver = on_mail;
    chore->timer.fire = on_timer;
    STORE_RELEASE(chore->is_running, true);
    timer_set(&chore->timer, this_core.now_ns + 1);
}

void chore_stop(struct chore *chore)
{
    STORE_RELEASE(chore->is_running, false);
    timer_stop(&chore->timer);
}

void chore_wake(struct chore *chore)
{
    if (LOAD_ACQUIRE(chore->is_running) &&
        !__atomic_exchange_n(&chore->is_posted, true, __ATOMIC_ACQ_REL))
        mail_post(chore->core, &chore->mail);
}
