/* What other features need to know of transactions. */
#pragma once

#include "core/engine/command/call.h"

/* The flags by which a gate should judge an outermost call. They are script_call_flags, except
 * that EXEC writes, may replicate or needs memory if any queued command does, and works while
 * loading or stale only if all of them do. */
uint32_t transaction_call_flags(const struct call *call);
