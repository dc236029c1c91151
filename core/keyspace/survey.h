/* A walk over every key for an operator, which each core makes through its own shards, in slices.
 * These calls are for a thread that is no core. */
#pragma once

#include "core/keyspace/walk.h"
#include "core/worker/errand.h"

/* As a key_walk_visitor. */
typedef void survey_visitor(struct key *key, void *context);

struct survey {
    struct errand errand;
    survey_visitor *visit;
    void *context;
    struct {
        struct key_walk walk;
        char apart[CACHE_LINE];
    } cores[CORES_MAX];
};

/* It is all zero, or its errand is finished. */
void survey_start(struct survey *survey, survey_visitor *visit, void *context);
int survey_percent(const struct survey *survey);
