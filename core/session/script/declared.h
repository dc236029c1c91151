/* The static analysis that lets a script lock only the shards of its KEYS. */
#pragma once

#include "core/base/bytes.h"

/* Returns true only if the script can never use a key outside KEYS. Any bytes are accepted, but the
 * result means nothing unless they compile. */
bool script_uses_only_declared_keys(struct bytes source);
