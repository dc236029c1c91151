/* How any thread has a core do something. Each core's mail is delivered in the order of posting,
 * before it serves requests and after, with no shard locked. */
#pragma once

#include "core/base/base.h"

/* Embedded in the sender's own record, which `deliver` takes over. */
struct mail {
    struct mail *next;
    void (*deliver)(struct mail *mail);
};

/* Never fails, and wakes the core. It is for the sender to bound what it has in the mail. */
void mail_post(unsigned core, struct mail *mail);

/* For the worker. Delivers a bounded amount, or all that is there. */
void mail_deliver_some(void);
void mail_deliver_all(void);
bool mail_is_waiting(void);
