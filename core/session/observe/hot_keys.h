/* Finds the keys that take the most of something, for HOTKEYS and `mayflyctl keys hottest`. It
 * counts through a gate that is off unless a measure is running.
 *
 * The measures are independent. Each has one owner, which may be any thread, and which serialises
 * its own calls. */
#pragma once

#include "core/base/kept_name.h"

enum hot_measure {
    /* Each key of a command counts once. For a script, the commands that it calls are counted. */
    HOT_ACCESSES,
    /* Time and bytes are divided among a command's keys. A script is charged to its declared keys,
     * and equal names in different databases are one key. */
    HOT_TIME_NS,
    HOT_NETWORK_BYTES, /* of the request and the reply */
    HOT_MEASURE_COUNT
};

struct hot_options {
    bool keeps_total_only;
    uint32_t sample_ratio; /* one in this many commands is charged to its keys; at least 1 */
    /* Optional: selects the keys that count. It runs on every core until the measure stops. */
    bool (*is_chosen)(const void *context, unsigned db, struct bytes name);
    const void *context;
};

struct hot_key {
    int64_t amount, amount_of_writes;
    unsigned db;
    struct kept_name name;
};

/* Starts counting from zero. Returns false, with the measure cleared, if memory runs out. */
MUST_CHECK bool hot_keys_start(enum hot_measure measure, const struct hot_options *options);
/* Stops counting, and keeps the counts. */
void hot_keys_stop(enum hot_measure measure);
/* Stops counting, and frees the counts. */
void hot_keys_clear(enum hot_measure measure);

/* Returns the exact amount for all chosen keys, whether sampled or not. */
int64_t hot_keys_total(enum hot_measure measure);
/* Returns up to `*count` keys, hottest first, and sets `*count`. The caller frees the array as
 * MEMORY_BUFFERS. Returns NULL if memory runs out. */
MUST_CHECK struct hot_key *hot_keys_rank(enum hot_measure measure, size_t *count);
