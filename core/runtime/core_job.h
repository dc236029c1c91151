/* An errand: work that a thread which is no core has every core do for it, in slices between
 * requests. Any number may be under way; they take turns. */
#pragma once

#include <urcu/list.h>

#include "core/runtime/mail.h"

struct core_job;

struct core_job_share {
    struct mail mail;
    struct cds_list_head in_turn;
    struct core_job *core_job;
    uint64_t due_ns;
    bool is_pending;
};

/* All zero but the functions is a finished errand. */
struct core_job {
    /* Runs as a task does (core/runtime/task.h), until it returns NEVER_NS. */
    uint64_t (*step)(struct core_job *core_job);
    /* Optional: each core's last word, even if the errand was cancelled before its first step. */
    void (*leave)(struct core_job *core_job);
    bool is_cancelled;
    struct core_job_share shares[CORES_MAX];
};

/* It is finished, and the cores run until it is finished again. */
void core_job_start(struct core_job *core_job);
/* Each core leaves it soon, and runs no further step. */
void core_job_cancel(struct core_job *core_job);
/* Once this is false for a core, all that it wrote can be read. */
bool core_job_is_pending_on(const struct core_job *core_job, unsigned core);
/* Only then may it be freed. */
bool core_job_is_finished(const struct core_job *core_job);
