/* The sandbox for EVAL of each of a core's runs, and its cache of scripts. Scripts are keyed by
 * SHA-1 for EVALSHA, and by a fast hash of the source for EVAL, which therefore computes no SHA-1.
 *
 * A lookup does not touch Lua, so it may happen while a script is paused. Entries are only removed
 * all at once, together with the sandbox, between scripts. */
#pragma once

#include "core/session/script/registry.h"
#include "core/session/script/sandbox.h"

struct cached {
    struct script *script;
    int chunk; /* index in SLOT_CHUNKS; 0 until the script is compiled */
    struct dict_node node;
};

/* Looks up a script by SHA-1. Returns NULL if the script is not in the registry. */
struct cached *cache_find_name(struct bytes name);
/* Returns NULL unless this core has run the script with EVAL and the registry still has it. */
struct cached *cache_find_source(struct bytes source);
/* Adds an entry for cache_find_source, with a reference to the script. Returns NULL if memory runs
 * out. */
struct cached *cache_add_source(struct script *script);

/* Call this within a script run, before the script starts. It empties the cache if that is stale or
 * too large. Returns the address of the sandbox pointer, or NULL if memory runs out. */
struct sandbox **cache_prepare(void);
/* Makes every core drop its stale cache. Call this after flushing the registry. */
void cache_drop_stale_everywhere(void);
void cache_empty(void);
