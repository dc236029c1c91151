/* Commands that take from the first of their keys that holds anything, and may wait for one to. */
#pragma once

#include "core/engine/command/call.h"

struct taking {
    enum item_type type;
    /* Takes from a key that exists and is of that type, and writes the reply. */
    void (*take)(struct call *call, struct key *key, const struct taking *taking);
    size_t first_key, key_count; /* among the arguments */
    size_t destination;          /* the argument that names where it goes; 0 for the client */
    /* For `take`. */
    unsigned end;
    int64_t count;
};

/* Fills in the keys, `end` and `count` from "numkeys key [key ...] END [COUNT count]", which starts
 * at that argument. `end` is an index within `ends`. False if it has replied with an error. */
MUST_CHECK bool taking_parse(struct call *call, size_t first, const char *const ends[static 2],
                             struct taking *taking);

/* Replies with a null if none of the keys exists. */
void taking_run(struct call *call, const struct taking *taking);
/* Waits instead, for as many seconds as the argument `timeout` says, unless the call is nested. */
void taking_run_or_wait(struct call *call, const struct taking *taking, size_t timeout);

/* From any thread, for when the server becomes a replica: every blocked client gets an error and
 * is closed. A caller that holds all shards misses none. */
void blocking_unblock_all(void);
