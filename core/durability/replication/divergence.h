/* The state of a replica that could not apply a command from its primary. It applies nothing after
 * that command, closes its link so that the primary does not count it, and reports priority 0 so
 * that Sentinel does not promote it. Core 0 changes the state, and any thread may read it. */
#pragma once

#include "core/base/bytes.h"

enum divergence_flag {
    /* The link stays down until REPLICAOF. Without this flag, the replica resynchronises itself. */
    DIVERGENCE_NEEDS_OPERATOR = 1 << 0,
    /* The keyspace is not one that the primary ever had, so reads are refused. */
    DIVERGENCE_IS_INCONSISTENT = 1 << 1,
};

/* Records and logs the command's name and the cause, unless there is a divergence already. Neither
 * may contain the command's arguments, which can be secret. */
void divergence_note(struct bytes name, const char *cause, unsigned flags);
/* Lets the link try again. The divergence is still reported until divergence_clear. */
void divergence_allow_retry(void);
/* Call this when the link is up again, or the replica has been promoted. */
void divergence_clear(void);

bool divergence_is_noted(void);
bool divergence_has(enum divergence_flag flag);
