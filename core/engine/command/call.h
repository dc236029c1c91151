/* One command in execution: all that its handler works with.
 *
 * By the time a handler runs, the arity is right and the shards of its keys are locked. It writes
 * exactly one reply. It checks all its arguments and makes what it needs before it changes
 * anything, so that an error leaves the keyspace as it was. */
#pragma once

#include "core/base/number.h"
#include "core/engine/command/command.h"
#include "core/engine/reply.h"
#include "core/store/keyspace/change.h"
#include "core/store/keyspace/key.h"

struct client;
struct lockset;

enum call_flag {
    CALL_IN_SCRIPT = 1 << 0,
    CALL_IN_TRANSACTION = 1 << 1,
    /* From a log or a primary: no key is dead, and no limit or rule applies. */
    CALL_REPLAYS = 1 << 2,
    CALL_RESUMED = 1 << 3,    /* the handler has kept state from an earlier run of this request */
    CALL_LACKS_ROOM = 1 << 4, /* it runs a script, and no room could be made under maxmemory */
};

enum call_outcome {
    CALL_DONE,
    CALL_YIELDS,      /* to be run again in the next turn */
    CALL_WAITS,       /* to be run again when its client is woken, or at `wake_ns` */
    CALL_NEEDS_LOCKS, /* as CALL_YIELDS, and the handler has not run */
};

struct call {
    struct client *client;
    const struct command *command;
    size_t argc;
    const struct bytes *argv; /* valid only until the handler returns */
    struct reply *reply;
    struct lockset *locks;
    struct call *parent; /* the EXEC or script that this is part of */
    int64_t now_ms;      /* stands still throughout the outermost call */
    unsigned db;
    uint16_t flags;

    /* The rest is the dispatcher's. */
    uint8_t outcome;
    bool is_lock_free, needs_lock, has_changed, has_new_keys, is_logged;
    uint32_t hits, misses, guard_count;
    uint64_t *hashes; /* optional: by argument, 0 until known */
    size_t request_bytes;
    uint64_t wake_ns;
};

/* ---- Finding keys (core/engine/command/access.c). A dead key is never found. */

enum key_access {
    FOR_READING = 0, /* counts a hit or a miss */
    FOR_WRITING = 1 << 0,
    FOR_BOTH = 1 << 1 | FOR_WRITING,
    UNTOUCHED = 1 << 2, /* with any of those: it does not count as a use, for eviction */
};

/* Fills in `key`, and returns key->item. */
struct item *call_find(struct call *call, struct key *key, size_t argument, enum key_access access);
/* For a name that is no argument, or another database. Its shard must be locked. */
struct item *call_find_named(struct call *call, struct key *key, unsigned db, struct bytes name,
                             enum key_access access);
/* False, with WRONGTYPE as the reply, if the key holds another type. It may be absent. */
MUST_CHECK bool call_find_typed(struct call *call, struct key *key, size_t argument,
                                enum key_access access, enum item_type type);
/* hash_bytes of an argument. */
uint64_t call_hash(const struct call *call, size_t argument);

/* For a CMD_LOCK_FREE handler that is about to follow an item's pointer. If this is false it must
 * not, and may reply with anything: it will be run again under the locks. */
MUST_CHECK bool call_may_follow_pointers(struct call *call);

/* For a command that is about to allocate far more than its request is long. False, with the OOM
 * error as the reply, if maxmemory can never allow that much more. */
MUST_CHECK bool call_may_allocate(struct call *call, size_t bytes);

/* Whether setting that deadline amounts to deleting. */
bool call_is_past(const struct call *call, int64_t deadline_ms);

/* ---- Saying what has changed. A call that announces a change is logged as it came, unless it has
 * stated its effect with call_log, which it must where that depends on time or chance. */

void call_changed(struct call *call, struct key *key, enum event_class class, const char *event);
/* Removes the key and announces "del". */
void call_delete(struct call *call, struct key *key);
/* For the commands that store a result: takes over a collection of `count` elements, puts it in the
 * key's place or deletes the key if it is empty, and replies with the count. */
void call_store(struct call *call, struct key *key, enum item_type type, void *object, size_t count,
                const char *event);
void call_log(struct call *call, size_t argc, const struct bytes *argv);

#define CALL_LOG(call, ...)                                                                        \
    call_log(call, ARRAY_COUNT(((struct bytes[]){__VA_ARGS__})), (struct bytes[]){__VA_ARGS__})

/* ---- Not finishing yet (core/engine/command/dispatch.c). The reply so far is dropped, the locks
 * are released, and the request stays first in its client's input. A nested call cannot do this. */

void call_yield(struct call *call);
/* Until client_wake, or that monotonic time, which may be NEVER_NS. Expect needless wakings. */
void call_wait(struct call *call, uint64_t wake_ns);
/* Keeps state for this request's later runs, which skip the gates. It is released with no lock
 * held, when the request ends or its client closes. */
void call_keep(struct call *call, void *state, void (*release)(void *state));
void *call_kept(const struct call *call);

/* For CMD_ANY_SHARD; a nested call always succeeds. Releases whatever this call had locked. If it
 * fails, the call has been made to yield: return, or take that back with call_continue. */
MUST_CHECK bool call_lock_shard(struct call *call, struct shard *shard);
void call_continue(struct call *call);

/* ---- Arguments and common errors (core/engine/command/arguments.c). A function that returns false
 * has replied. */

static inline bool call_option_is(const struct call *call, size_t argument, const char *keyword)
{
    return bytes_is(call->argv[argument], keyword);
}

MUST_CHECK bool call_integer(struct call *call, size_t argument, int64_t *value);
/* `error` may be NULL for Redis's usual texts. */
MUST_CHECK bool call_integer_within(struct call *call, size_t argument, int64_t min, int64_t max,
                                    const char *error, int64_t *value);
MUST_CHECK bool call_double(struct call *call, size_t argument, double *value);
/* The text of an increment's result, which must be finite. */
MUST_CHECK bool call_format_sum(struct call *call, long double sum,
                                char scratch[static LONG_DOUBLE_TEXT_MAX], struct bytes *text);
MUST_CHECK bool call_database(struct call *call, size_t argument, unsigned *db);
/* A pattern is matched against many names, so it may not be long. */
MUST_CHECK bool call_check_pattern(struct call *call, size_t argument);
/* For a command that goes through the whole of what an argument names, each time that it comes. */
MUST_CHECK bool call_check_repeats(struct call *call, size_t first, size_t count);

/* These always return false. */
PRINTF_LIKE(2, 3) bool call_error(struct call *call, const char *format, ...);
bool call_syntax_error(struct call *call);
bool call_arity_error(struct call *call);
bool call_subcommand_error(struct call *call);
bool call_wrong_type(struct call *call);
bool call_out_of_memory(struct call *call);
