/* Waits for replicas to acknowledge writes, on behalf of WAIT and of a shutdown. */
#pragma once

#include "core/base/base.h"

/* Wakes the clients that wait for that offset or an earlier one. Any thread may call this. */
void wait_note_progress(uint64_t offset);
