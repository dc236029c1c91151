/* What other features need to know of subscribers. */
#pragma once

#include "core/engine/client/client.h"

/* Closes each client of this core that has a subscription for which the answer is no. */
void subscribers_close_unless(bool (*may_listen)(struct client *client, struct bytes name,
                                                 bool is_pattern));
