/* The keys that a client WATCHes. Each has a watcher in its shard, which any core may mark as
 * touched under the shard's lock; EXEC reads the marks under the same locks. */
#pragma once

#include "core/engine/command/call.h"

/* Adds the watched keys' shards to call->locks. */
void watch_want_locks(struct call *call);
/* With those locks: forgets the keys, and tells whether none has changed or expired. */
bool watch_conclude(struct call *call);
/* Needs no lock. */
void watch_forget(struct client *client);
