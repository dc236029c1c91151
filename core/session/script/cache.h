/* Each core's sandbox for EVAL, and the scripts that it has met: by name for EVALSHA, and by a
 * quick hash of the source for EVAL, which so needs no SHA-1.
 *
 * Looking up touches no Lua, and may happen while a job is paused. Entries go only all together,
 * with the sandbox, between scripts. */
#pragma once

#include "core/session/script/registry.h"
#include "core/session/script/sandbox.h"

struct cached {
    struct script *script;
    int chunk; /* its place in SLOT_CHUNKS; 0 until it is compiled */
    struct dict_node node;
};

/* NULL unless the script is in the registry. */
struct cached *cache_find_name(struct bytes name);
/* NULL unless this core has run the script with EVAL, and it is still in the registry. */
struct cached *cache_find_source(struct bytes source);
/* For cache_find_source. Holds the script. NULL if memory has run out. */
struct cached *cache_add_source(struct script *script);

/* Before a script, within its job: empties the cache if it is stale or too large, and returns the
 * sandbox's place, or NULL if memory has run out. */
struct sandbox **cache_prepare(void);
/* After a flush of the registry. */
void cache_tidy_everywhere(void);
void cache_empty(void);
