/* A roll call, which each core answers between requests. Once all have, every request that is under
 * way or yet to come has passed the gates as they were set before it began; but a script that
 * outlasts its turn may still hold its locks. Any thread may call these. */
#pragma once

#include "core/base/base.h"

/* Returns its number. */
uint64_t roll_call_begin(void);
bool roll_call_is_answered(uint64_t number);
