/* The test that lets a script lock only the shards of its KEYS. */
#pragma once

#include "core/base/bytes.h"

/* True only if no run of the source, which compiles, can name any other key. */
bool script_keeps_to_its_keys(struct bytes source);
