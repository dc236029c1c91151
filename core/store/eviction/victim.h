/* Chooses which live keys to evict. */
#pragma once

#include "core/base/base.h"

/* Examines a few keys in any core's shards, and evicts those that the policy selects, which may be
 * none. Returns false if the policy allows no existing key to be evicted. The caller must hold no
 * shard lock. */
bool victim_evict_some(void);
