/* Whether the server is a primary or a replica: the `replicaof` setting, and REPLICAOF.
 *
 * The setting changes at once, and core 0 then applies it. It closes the old link, waits at a
 * cross-core barrier until every core has been between requests and so has seen the gate, and
 * switches the backlog with all shards locked. Writes wait meanwhile, so each write belongs either
 * to the old replication stream or to the new one. Any thread may call these functions. */
#pragma once

#include "core/durability/replication/link.h"

bool role_is_replica(void);
bool role_is_changing(void);
struct primary role_primary(void);
/* Requests a change of role, as REPLICAOF does. An empty host makes the server a primary. Returns
 * false if the server already has that role and primary. A replica that has diverged starts over
 * instead. */
bool role_request_change(const struct primary *primary);
/* Whether the server is a replica whose link to its primary is up. */
bool role_is_linked(void);
