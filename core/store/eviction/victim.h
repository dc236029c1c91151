/* Choosing which live keys go. */
#pragma once

#include "core/base/base.h"

/* Looks at a few keys, in any core's shards, and evicts those that deserve it: perhaps none. False
 * if the policy allows no key that there is. No lock may be held. */
bool victim_evict_some(void);
