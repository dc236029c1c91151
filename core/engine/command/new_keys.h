/* The hook through which TTL rules see the keys that commands create. Without it, a command that
 * takes no TTL, such as LPUSH, would escape `default-ttl` and `max-ttl`. */
#pragma once

#include "core/engine/command/call.h"

struct new_key_hook {
    /* Runs when a command announces a new key. It sets call->has_new_keys to ask for `finish`. */
    void (*created)(struct call *call, const struct key *key);
    /* Runs once the command has been logged, with its locks still held. */
    void (*finish)(struct call *call);
};

/* Switches the hook on or off, from any thread. There is only one hook, and it must never be freed.
 * It costs one load while it is off. */
void new_key_hook_switch(const struct new_key_hook *hook, bool on);

/* Only the dispatcher and its key access functions call these. */
void new_keys_note(struct call *call, const struct key *key);
void new_keys_finish(struct call *call);
