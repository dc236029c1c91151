/* Handles clients that read more slowly than they are written to. It enforces
 * client-output-buffer-limit and throttles active expiry.
 *
 * A timer watches a client with much unread output until it has caught up. While the client is
 * behind with expiry events and is still reading, active expiry waits for it. Once it has read
 * nothing for two seconds, expiry continues, and the client is closed if it reaches its limit. */
#pragma once

#include "core/engine/client/client.h"

enum output_class { OUTPUT_NORMAL, OUTPUT_REPLICA, OUTPUT_PUBSUB, OUTPUT_CLASSES };

/* Whether `bytes` of unread output exceeds the class's limits. The caller keeps `soft_since_ns` for
 * each client, starting at 0. */
bool output_limit_is_passed(enum output_class class, size_t bytes, uint64_t *soft_since_ns);

/* Aborts the client if its output exceeds its limits, now or when the soft limit's time runs out.
 * Call it on the client's core, after writing to its stream. */
void output_limit_check(struct client *client);

/* These call client_push or client_push_blob, and then check the client's output limits and
 * maxmemory-clients. */
void output_push(struct client *client, struct bytes encoded, bool is_for_expiry);
void output_push_blob(struct client *client, struct blob *encoded, bool is_for_expiry);

/* A running estimate of the work that this core's pushes cause, sending included, in units of one
 * byte sent. */
extern _Thread_local uint64_t output_push_cost;

/* Whether active expiry must wait for a client that is behind with expiry's events. */
bool output_holds_back_expiry(void);
/* The amount of unread output beyond which a client counts as behind. */
size_t output_behind_bytes(void);
