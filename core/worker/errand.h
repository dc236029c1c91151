/* An errand: work that a thread which is no core has every core do for it, in slices between
 * requests. Any number may be under way; they take turns. */
#pragma once

#include <urcu/list.h>

#include "core/worker/mail.h"

struct errand;

struct errand_share {
    struct mail mail;
    struct cds_list_head in_turn;
    struct errand *errand;
    uint64_t due_ns;
    bool is_pending;
};

/* All zero but the functions is a finished errand. */
struct errand {
    /* Runs as a task does (core/worker/task.h), until it returns NEVER_NS. */
    uint64_t (*step)(struct errand *errand);
    /* Optional: each core's last word, even if the errand was cancelled before its first step. */
    void (*leave)(struct errand *errand);
    bool is_cancelled;
    struct errand_share shares[CORES_MAX];
};

/* It is finished, and the cores run until it is finished again. */
void errand_start(struct errand *errand);
/* Each core leaves it soon, and runs no further step. */
void errand_cancel(struct errand *errand);
/* Once this is false for a core, all that it wrote can be read. */
bool errand_is_pending_on(const struct errand *errand, unsigned core);
/* Only then may it be freed. */
bool errand_is_finished(const struct errand *errand);
