/* Access control for the DEBUG command, which exists for test suites and is off by default. */
#pragma once

#include "core/engine/command/call.h"

enum { DEBUG_FLAGS = CMD_ADMIN | CMD_NO_SCRIPT | CMD_LOADING | CMD_STALE };

/* Every DEBUG subcommand calls this first. Returns false after replying with an error. */
MUST_CHECK bool debug_is_allowed(struct call *call);
