/* GATE_STORAGE: what loading, snapshots and the append-only file do to commands. It is on only
 * while one of these conditions holds, and for a client whose FLUSHALL is not saved yet. */
#pragma once

#include "core/base/base.h"

enum storage_condition {
    STORAGE_IS_LOADING = 1 << 0,
    /* Writes are refused. */
    STORAGE_SAVE_HAS_FAILED = 1 << 1,
    STORAGE_LOG_HAS_FAILED = 1 << 2,
    /* Writes wait. For the first two, so do those from a primary. */
    STORAGE_SNAPSHOT_IS_BEHIND = 1 << 3,
    STORAGE_IS_FROZEN = 1 << 4,
    STORAGE_LOG_IS_UNREADY = 1 << 5,
    /* Writes wait if the append-only file is far behind. */
    STORAGE_LOG_IS_ON = 1 << 6,
    /* Replies to writes wait for the disk. */
    STORAGE_LOG_SYNCS_ALWAYS = 1 << 7,
};

/* From any thread. */
void storage_gate_set(enum storage_condition condition, bool holds);
