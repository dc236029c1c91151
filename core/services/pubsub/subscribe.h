/* The interface to subscribers that other features use. */
#pragma once

#include "core/engine/client/client.h"

/* Closes each client of this core that has a subscription for which `may_listen` returns false. */
void subscribers_close_unless(bool (*may_listen)(struct client *client, struct bytes name,
                                                 bool is_pattern));
