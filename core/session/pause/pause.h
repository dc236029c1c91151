/* CLIENT PAUSE and UNPAUSE. While writes are paused the keyspace does not change: expired keys are
 * hidden but not deleted, and nothing is evicted. */
#pragma once

#include "core/base/base.h"

/* Pauses or resumes writes, independently of CLIENT PAUSE and UNPAUSE. A write on another core may
 * still be running until a cross-core barrier has been passed. Any thread may call this. */
void pause_for_failover(bool on);
