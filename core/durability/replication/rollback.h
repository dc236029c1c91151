/* A replica's copy of the data that its primary is about to replace with older data. That happens
 * if the replica returns only after a restarted primary has accepted a write (recovery.h). The
 * exchange is Mayfly's own extension of the handshake:
 *
 *     replica:  REPLCONF capa rollback; PSYNC id offset
 *     primary:  +ROLLBACK
 *
 * The replica disconnects, saves the copy, and then asks for a full resynchronisation. Call these
 * functions on core 0. */
#pragma once

#include "core/durability/replication/backlog.h"

#define ROLLBACK_CAPABILITY "rollback"
#define ROLLBACK_NOTICE "ROLLBACK"

/* Starts to save the copy. */
void rollback_begin(void);
bool rollback_is_saving(void);
/* Whether the copy has been dealt with for this state of the backlog, so that the replica should
 * no longer ask to resume from it. */
bool rollback_is_accepted(const struct backlog_state *backlog);
