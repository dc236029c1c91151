/* Holds a client's replies until what they acknowledge is on disk: all writes so far, for
 * `appendfsync always`, and the snapshot that follows its FLUSHALL.
 *
 * A filter takes the place of the operations of the client's stream, from its first such write on.
 * The client goes on being served meanwhile, so one sync covers all pipelines on all cores. If the
 * append-only file fails, a client whose replies are held is disconnected: its writes have been
 * made, so an error would be as untrue as an answer. A client that only reads never waits. */
#pragma once

#include "core/base/base.h"

struct client;

/* Before a write. False if memory has run out. */
MUST_CHECK bool held_watch(struct client *client);
/* Holds its replies from now on, until save_has_followed that flush. If memory has run out, the
 * client is disconnected. */
void held_await_save(struct client *client, uint64_t flush_number);
/* False while so much is held that the client should wait. */
bool held_has_room(struct client *client);
/* From any thread: appender_durability or save_has_followed may have changed. */
void held_wake(void);
