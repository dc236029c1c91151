/* The storage thread. It does one job at a time, in plain blocking code, so that no core ever waits
 * for the disk: the load at the start, snapshots, rewrites of the append-only file, and the last
 * save. Appending to that file has a thread of its own (core/durability/aof/appender.h). */
#pragma once

#include "core/engine/command/call.h"

bool on_storage_thread(void);

struct storage_job {
    bool (*run)(unsigned options);
    bool is_urgent; /* it interrupts the running job */
};

/* From any thread. False if memory has run out. */
bool storage_post(const struct storage_job *job, unsigned options);

enum storage_answer { STORAGE_PENDING, STORAGE_SUCCEEDED, STORAGE_FAILED };

/* Posts the job at a request's first run, and makes the call wait until the job has ended. */
enum storage_answer storage_ask(struct call *call, const struct storage_job *job, unsigned options);

/* From any thread: ends a storage_wait, or has the thread look at its duties. */
void storage_wake(void);

/* ---- For jobs. */

/* Whether the job should give up: because the cores have stopped, for an urgent job, or, if it
 * is one, for a script that cannot be killed. */
bool storage_is_interrupted(void);
bool storage_has_lost_cores(void);
/* Whether somebody waits for the running job, which is not so for one in the background. */
bool storage_is_awaited(void);
/* For a second at most. */
void storage_wait(void);

/* Has core 0 run `step` as a task until it returns NEVER_NS. False if the cores have stopped. */
MUST_CHECK bool storage_run_on_core(uint64_t (*step)(void *context), void *context,
                                    bool locks_all_shards);
/* Makes writers wait, and returns once every write that was under way has ended. False if it was
 * interrupted. Either way, storage_unfreeze undoes it. */
MUST_CHECK bool storage_freeze(void);
void storage_unfreeze(void);
