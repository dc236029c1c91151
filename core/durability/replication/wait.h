/* Waiting for replicas to acknowledge: WAIT, and a shutdown. */
#pragma once

#include "core/base/base.h"

/* From any thread: wakes the clients that wait for no more than that offset. */
void wait_note_progress(uint64_t offset);
