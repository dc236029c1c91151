/* GATE_STORAGE refuses or delays commands on behalf of loading, snapshots and the append-only file.
 * It is on only while one of these conditions holds, and for a client whose FLUSHALL has not been
 * saved yet. */
#pragma once

#include "core/base/base.h"

enum storage_condition {
    STORAGE_IS_LOADING = 1 << 0,
    /* Writes are refused. */
    STORAGE_SAVE_HAS_FAILED = 1 << 1,
    STORAGE_LOG_HAS_FAILED = 1 << 2,
    /* Writes wait. Under the first condition, so do the writes from this replica's primary. */
    STORAGE_IS_FROZEN = 1 << 3,
    STORAGE_LOG_IS_UNREADY = 1 << 4,
    /* Replies to writes wait for the append-only file, and writes wait if that is far behind. */
    STORAGE_LOG_IS_ON = 1 << 5,
};

/* Sets or clears a condition. Any thread may call this. */
void storage_gate_set(enum storage_condition condition, bool holds);
