/* A per-core job is work that every core does on behalf of a thread that is not a core, in time
 * slices between requests. Any number of jobs may be running; they are served round-robin. */
#pragma once

#include <urcu/list.h>

#include "core/runtime/mail.h"

struct core_job;

struct core_job_share {
    struct mail mail;
    struct cds_list_head in_active;
    struct core_job *core_job;
    uint64_t due_ns;
    bool is_pending;
};

/* A job with only its functions set counts as finished, and can be started. */
struct core_job {
    /* Runs as a task does (core/runtime/task.h), until it returns NEVER_NS. */
    uint64_t (*step)(struct core_job *core_job);
    /* Optional: runs once on each core at the end, even if the job was cancelled before its first
     * step. */
    void (*leave)(struct core_job *core_job);
    bool is_cancelled;
    struct core_job_share shares[CORES_MAX];
};

/* Starts a job that is not running. The cores must keep running until it has finished. */
void core_job_start(struct core_job *core_job);
/* Makes each core leave the job soon, without running a further step. */
void core_job_cancel(struct core_job *core_job);
/* Once this returns false for a core, the caller can read everything that the core wrote. */
bool core_job_is_pending_on(const struct core_job *core_job, unsigned core);
/* A job may be freed only once this returns true. */
bool core_job_is_finished(const struct core_job *core_job);
