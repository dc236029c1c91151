/* What the ACL commands share. */
#pragma once

#include "core/engine/command/call.h"

enum {
    ACL_COMMAND_FLAGS = CMD_NO_SCRIPT | CMD_LOADING | CMD_STALE,
    ACL_ADMIN_FLAGS = ACL_COMMAND_FLAGS | CMD_ADMIN,
};

/* Replies OK if that review of subscribers is over, or the call cannot wait for it; else waits. */
void acl_reply_after_review(struct call *call, uint64_t review);
