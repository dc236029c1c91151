/* DEBUG is for test suites, and off by default. */
#pragma once

#include "core/engine/command/call.h"

enum { DEBUG_FLAGS = CMD_ADMIN | CMD_NO_SCRIPT | CMD_LOADING | CMD_STALE };

/* Every subcommand's first step. False if it has replied with an error. */
MUST_CHECK bool debug_is_allowed(struct call *call);
