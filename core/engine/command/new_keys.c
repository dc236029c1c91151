#include "core/engine/command/new_keys.h"

/* The hook stays installed while it is off, for calls that have yet to run its `finish`. */
static const struct new_key_hook *installed;
static bool is_on;

void new_key_hook_switch(const struct new_key_hook *hook, bool on)
{
    STORE_RELAXED(installed, hook);
    STORE_RELEASE(is_on, on);
}

void new_keys_note(struct call *call, const struct key *key)
{
    if (unlikely(LOAD_ACQUIRE(is_on)))
        LOAD_RELAXED(installed)->created(call, key);
}

void new_keys_finish(struct call *call)
{
    LOAD_RELAXED(installed)->finish(call);
}
