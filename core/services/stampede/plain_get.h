/* Applies the early-refresh and single-flight rules to a plain GET. */
#pragma once

#include "core/engine/command/call.h"

/* Whether either rule may apply to the key that GET has looked up. */
bool plain_get_is_ruled(const struct key *key);

/* Returns true if the GET must not return the item, because it has been answered with nil or made
 * to wait. */
bool plain_get_intervene(struct call *call, const struct key *key);
