/* One core of the load generator. Each of its connections sends `depth` requests, checks every
 * byte of their replies, and sends again. The cores first fill the keyspace together, and then
 * measure for a fixed time. */
#pragma once

#include <pthread.h>

#include "core/base/random.h"
#include "core/runtime/stats/histogram.h"
#include "dataplane/stack/stack.h"
#include "tests/bench/dpdk_load/workload.h"

struct plan {
    struct stack_config network;
    struct endpoint server;
    struct workload workload;
    struct workload_texts texts;
    int64_t connections, depth, seconds;
    unsigned core_count;
    /* The cores change these. */
    uint64_t keys_claimed, keys_filled;
    unsigned cores_finished;
    bool failed;
};

struct driver {
    struct histogram latency_ns; /* from a batch's first request to its last reply */
    struct plan *plan;
    unsigned core;
    pthread_t thread;
    uint64_t operations, busy_ns; /* while measuring */
    /* For driver.c alone. */
    struct random random;
    struct buffer requests;
    uint64_t now_ns, progress_ns, end_ns;
    unsigned waiting; /* connections with replies to come */
    bool closing;
};

/* A thread's function; it takes a driver with `plan` and `core` set. */
void *driver_run(void *argument);
