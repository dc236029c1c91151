/* A walk over every key for an operator, which each core makes through its own shards, in slices.
 * These calls are for a thread that is no core. */
#pragma once

#include "core/runtime/core_job.h"
#include "core/store/keyspace/walk.h"

/* As a key_walk_visitor. */
typedef void key_scan_visitor(struct key *key, void *context);

struct key_scan {
    struct core_job core_job;
    key_scan_visitor *visit;
    void *context;
    struct {
        struct key_walk walk;
        char apart[CACHE_LINE];
    } cores[CORES_MAX];
};

/* It is all zero, or its errand is finished. */
void key_scan_start(struct key_scan *key_scan, key_scan_visitor *visit, void *context);
int key_scan_percent(const struct key_scan *key_scan);
