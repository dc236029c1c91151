/* Commands such as BLPOP, which take elements from the first of their keys that exists, and may
 * block until one does. */
#pragma once

#include "core/engine/command/call.h"

struct pop_request {
    enum item_type type;
    /* Takes from a key that exists and is of that type, and writes the reply. */
    void (*take)(struct call *call, struct key *key, const struct pop_request *pop);
    size_t first_key, key_count; /* positions among the arguments */
    size_t destination; /* the argument that names the destination key; 0 if there is none */
    /* Parameters that only `take` uses. */
    unsigned end;
    int64_t count;
};

/* Fills in the keys, `end` and `count` from "numkeys key [key ...] END [COUNT count]", which starts
 * at that argument. `end` is an index within `ends`. False if it has replied with an error. */
MUST_CHECK bool pop_request_parse(struct call *call, size_t first, const char *const ends[static 2],
                                  struct pop_request *pop);

/* Takes from the first key that exists, or replies with a null if none does. */
void pop_request_run(struct call *call, const struct pop_request *pop);
/* Like pop_request_run, but blocks instead of replying with a null, unless the call is nested. The
 * argument at position `timeout` gives the limit in seconds. */
void pop_request_run_or_wait(struct call *call, const struct pop_request *pop, size_t timeout);

/* Sets the function that CLIENT UNBLOCK calls for a client that is not waiting for a key. It
 * returns whether it has ended a wait. Call this at load time. */
void blocking_set_other_unblock(bool (*unblock)(uint64_t client_id, bool with_error));

#define UNBLOCKED_ERROR "UNBLOCKED client unblocked via CLIENT UNBLOCK"

/* Sends every blocked client an error and closes it, because the server is becoming a replica. Any
 * thread may call it. A caller that holds all shards misses no client. */
void blocking_unblock_all(void);

/* Adds a client to INFO's blocked_clients, or takes it out. */
void blocking_count_client(bool is_blocked);
