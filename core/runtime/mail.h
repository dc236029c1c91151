/* Mail lets any thread run a function on a core. A core delivers its mail in the order of posting,
 * before and after it serves requests, with no shard locked. */
#pragma once

#include "core/base/base.h"

/* The sender embeds this in its own record, and `deliver` takes ownership of that record. */
struct mail {
    struct mail *next;
    void (*deliver)(struct mail *mail);
};

/* Posts the mail and wakes the core. It never fails, so the sender must limit how much mail it has
 * outstanding. */
void mail_post(unsigned core, struct mail *mail);

/* The core's loop calls these to deliver a bounded amount of mail, or all of it. */
void mail_deliver_some(void);
void mail_deliver_all(void);
bool mail_is_waiting(void);
