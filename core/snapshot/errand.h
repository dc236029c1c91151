/* Errands: work on the keyspace that another thread asks of core 0, which does it as upkeep. */
#pragma once

#include <urcu/list.h>

#include "core/base/base.h"

struct errand {
    /* Returns when to run again, as a task does; NEVER_NS when it is finished. */
    uint64_t (*run)(struct errand *errand);
    bool locks_all_shards;

    /* The rest is this module's. */
    bool is_posted;
    uint64_t due_ns;
    struct cds_list_head in_queue;
};

/* The errand lives for ever. It runs at least once after this call. */
void errand_post(struct errand *errand);
