/* Flags and helpers shared by the files that implement ACL commands. */
#pragma once

#include "core/engine/command/call.h"

enum {
    ACL_COMMAND_FLAGS = CMD_NO_SCRIPT | CMD_LOADING | CMD_STALE,
    ACL_ADMIN_FLAGS = ACL_COMMAND_FLAGS | CMD_ADMIN,
};

/* Replies OK if the given review of subscribers has finished or the call cannot wait. Otherwise
 * makes the call wait and run again. */
void acl_reply_after_review(struct call *call, uint64_t review);
