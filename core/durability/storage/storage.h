/* The storage thread runs one job at a time in plain blocking code, so that no core ever waits for
 * the disk. Its jobs are the load at startup, reloads and the shutdown. Between jobs it starts
 * and finishes saves and rewrites of the append-only file, whose snapshots have threads of their
 * own (core/durability/storage/snapshot_file.h). A separate thread appends to that file
 * (core/durability/aof/appender.h). */
#pragma once

#include "core/engine/command/call.h"

bool on_storage_thread(void);

struct storage_job {
    bool (*run)(unsigned options);
    bool is_urgent; /* an urgent job interrupts the running job, save and rewrite */
};

/* Queues the job, from any thread. Returns false if memory has run out. */
bool storage_post(const struct storage_job *job, unsigned options);

enum storage_answer { STORAGE_PENDING, STORAGE_SUCCEEDED, STORAGE_FAILED };

/* Queues the job when a command first runs, and makes the call wait until the job has ended. */
enum storage_answer storage_ask(struct call *call, const struct storage_job *job, unsigned options);

/* Ends a storage_wait, or makes the idle thread check for work. Any thread may call this. */
void storage_wake(void);

/* ---- These functions are for jobs, which run on the storage thread. */

/* Whether the job should give up: the cores have stopped, an urgent job is queued, or the job is
 * itself urgent and is blocked by a script that cannot be killed. */
bool storage_is_interrupted(void);
bool storage_cores_have_stopped(void);
/* Sleeps until storage_wake is called, for one second at most. */
void storage_wait(void);

/* Runs `step` as a task on core 0 until it returns NEVER_NS, and waits for that. Returns false if
 * the cores have stopped. */
MUST_CHECK bool storage_run_on_core(uint64_t (*step)(void *context), void *context,
                                    bool locks_all_shards);
/* Pauses writes, and returns once every write in progress has ended. Returns false if it was
 * interrupted. In either case, call storage_unfreeze afterwards. */
MUST_CHECK bool storage_freeze(void);
void storage_unfreeze(void);
