/* For `appendfsync always`: holds a writer's replies until all writes so far are on disk.
 *
 * A filter takes the place of the operations of the client's stream, from its first write on. The
 * client goes on being served meanwhile, so one sync covers all pipelines on all cores. If the disk
 * fails, a client whose replies are held is disconnected: its writes have been made, so an error
 * would be as untrue as an answer. A client that only reads never waits. */
#pragma once

#include "core/base/base.h"

struct client;

/* Before a write. False if memory has run out. */
MUST_CHECK bool held_watch(struct client *client);
/* False while so much is held that the client should wait. */
bool held_has_room(struct client *client);
/* From any thread: appender_durability may have changed. */
void held_wake(void);
