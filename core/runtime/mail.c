#include "core/runtime/mail.h"

#include "core/runtime/core.h"

enum { DELIVERIES_MAX = 1024 };

static struct mailbox {
    struct mail *newest;
} CACHE_ALIGNED mailboxes[CORES_MAX];

static _Thread_local struct mail *oldest; /* taken from the mailbox, and not yet delivered */

void mail_post(unsigned core, struct mail *mail)
{
    struct mailbox *box = &mailboxes[core];
    struct mail *newest = LOAD_RELAXED(box->newest);
    do
        mail->next = newest;
    while (!__atomic_compare_exchange_n(&box->newest, &newest, mail, true, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED));
    if (!newest)
        core_wake(core);
}

bool mail_is_waiting(void)
{
    return oldest || LOAD_RELAXED(mailboxes[core_index()].newest);
}

static void take_mail(struct mailbox *box)
{
    struct mail *mail = __atomic_exchange_n(&box->newest, NULL, __ATOMIC_ACQUIRE), *older;
    for (; mail; mail = older) {
        older = mail->next;
        mail->next = oldest;
        oldest = mail;
    }
}

void mail_deliver_some(void)
{
    struct mailbox *box = &mailboxes[core_index()];
    if (!oldest)
        take_mail(box); /* only once, or a steady sender could starve the core's other work */
    for (int i = 0; i < DELIVERIES_MAX && oldest; i++) {
        struct mail *mail = oldest;
        oldest = mail->next;
        mail->deliver(mail);
    }
}

void mail_deliver_all(void)
{
    while (mail_is_waiting())
        mail_deliver_some();
}
