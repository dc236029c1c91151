/* Whether the server is a primary or a replica: the `replicaof` setting, and REPLICAOF.
 *
 * The setting changes at once, and core 0 follows: it ends the old link, waits until every core
 * has been between requests and so has seen the gate, and changes whose history it is with all
 * shards locked. Writes wait meanwhile. So each write is either in the old history or in the new.
 * Any thread may call these. */
#pragma once

#include "core/durability/replication/link.h"

bool role_is_replica(void);
bool role_is_changing(void);
struct primary role_primary(void);
/* Whether it is a replica that follows its primary just now. */
bool role_is_linked(void);
