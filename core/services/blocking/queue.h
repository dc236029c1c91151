/* How a waiter enters the wait queues of queue.c. These functions need the key's lock. */
#pragma once

#include "core/services/blocking/waiter.h"

MUST_CHECK bool queue_enter(struct place *place, const struct key *key,
                            const struct wait_request *wait);
/* Call this when a waiter that may have been woken has found nothing. */
void queue_keep_waiting(struct place *place);
