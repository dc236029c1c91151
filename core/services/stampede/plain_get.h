/* What the rules early-refresh and single-flight do to a plain GET. */
#pragma once

#include "core/engine/command/call.h"

/* Whether they may concern this key, which GET has looked up. */
bool plain_get_is_ruled(const struct key *key);

/* True if the GET is not to return the item: it has been told nil, or made to wait. */
bool plain_get_intervene(struct call *call, const struct key *key);
