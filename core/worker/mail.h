/* How any thread has a core do something. Each core's mail is delivered in the order of posting,
 * before it serves requests and after, with no shard locked. */
#pragma once

#include "core/base/base.h"

/* Embedded in the sender's own record, which `deliver` takes over. */
struct mail {
    struct mail *next;
    void (*deliver)(struct mail *mail);
    size_t weight_bytes; /* the memory that it holds until then */
};

/* Never fails, and wakes the core. A sender whose mail has no other bound asks mailbox_is_full
 * first, and yields. */
void mail_post(unsigned core, struct mail *mail);
bool mailbox_is_full(unsigned core);

/* For the worker. Delivers a bounded amount, or all that is there. */
void mail_deliver_some(void);
void mail_deliver_all(void);
bool mail_is_waiting(void);
