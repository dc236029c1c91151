/* Clients that read more slowly than they are written to: client-output-buffer-limit, and the
 * pacing of active expiry.
 *
 * A client with much unread output is watched by a timer until it has caught up. While it is behind
 * with expiry's events and still reading, active expiry waits for it. Once it has read nothing for
 * two seconds expiry goes on, and the client's limit decides its fate. */
#pragma once

#include "core/engine/client/client.h"

enum output_class { OUTPUT_NORMAL, OUTPUT_REPLICA, OUTPUT_PUBSUB, OUTPUT_CLASSES };

/* Whether so much unread output is beyond the class's limits. `soft_since_ns` is the caller's, for
 * this client, and starts at 0. */
bool output_limit_is_passed(enum output_class class, size_t bytes, uint64_t *soft_since_ns);

/* On the client's core, after writing to its stream: aborts it if it is beyond its limits, now or
 * when the soft one's time runs out. */
void output_limit_check(struct client *client);

/* client_push, with that check. */
void output_push(struct client *client, struct bytes encoded, bool is_for_expiry);

/* Whether active expiry must wait for a client that is behind with expiry's events. */
bool output_holds_back_expiry(void);
/* The amount of unread output beyond which a client counts as behind. */
size_t output_behind_bytes(void);
