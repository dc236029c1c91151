/* Enforces maxmemory-clients by client eviction: while all clients together hold too much, the ones
 * that hold the most are closed.
 *
 * Each core files its large clients by size class, which is the base-2 logarithm of what they hold.
 * A client that needs more memory evicts those of a higher class at once. A timer evicts for an
 * excess that lasts, so a client has time to read one large reply. Small clients, replicas and
 * clients with CLIENT NO-EVICT ON are never evicted. */
#pragma once

#include "core/engine/client/client.h"

/* A client is never evicted for holding up to this much, unless it is behind with pushes. */
#define SMALL_CLIENT_BYTES_MAX ((size_t)(64 * KIB))
/* A message goes to any number of clients at once, so small backlogs of pushes add up. */
#define SMALL_PUSH_BYTES_MAX ((size_t)(4 * KIB))

/* Returns maxmemory-clients, which is 0 for no limit. */
size_t client_memory_limit(void);
/* Whether all clients together hold more than maxmemory-clients, or more than half of it. */
bool client_memory_is_over_limit(void);
bool client_memory_is_scarce(void);

/* The remaining functions run on the client's core. */

/* Files the client under its current size. Call it when the client may have grown. */
void client_memory_note(struct client *client);
/* Evicts larger clients while the limit is exceeded. Returns false if that is not enough, and the
 * client should then not get the `extra` bytes that it wants. */
bool client_memory_make_room(struct client *client, size_t extra);
/* Call this after the client has grown. If the limit is exceeded, it evicts the largest clients,
 * which may include this one. Do not call it from one of the client's own commands. */
void client_memory_enforce(struct client *client);

void client_memory_attach(void);
void client_memory_detach(void);
