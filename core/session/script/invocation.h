/* One run of a script or a function, within a job: its arguments, the rules for the commands that
 * it calls, and its reply. */
#pragma once

#include "core/engine/command/call.h"
#include "core/session/script/sandbox.h"

#define KILLED_ERROR "ERR Script killed by user with SCRIPT KILL... script: %s."

/* See core/session/script/busy.h. */
struct listing {
    bool is_listed, is_busy, is_killed;
    uint64_t age_ms;
    struct reply command;
};

struct invocation {
    /* The caller sets these, and zeroes the rest. */
    struct call *call;
    const char *name;
    uint32_t flags; /* of enum script_flag */
    bool is_function;
    /* Pushes the function to run, or throws. With nil it has replied itself, and nothing runs. */
    void (*push_function)(lua_State *lua, struct invocation *invocation);
    size_t key_count;
    int64_t ceiling_bytes; /* of the keyspace; 0 until a command needs memory */

    unsigned db;
    uint8_t protocol;
    bool has_written, hides_effects;
    struct listing listing;
};

/* Reads the count of keys in argv[2]. If that is not a number, `error` is the reply, or the usual
 * one for NULL. */
MUST_CHECK bool invocation_count_keys(struct call *call, const char *error, size_t *count);
/* Whether a script with those flags may start. If not, it has replied. */
MUST_CHECK bool invocation_may_start(struct call *call, uint32_t flags);

/* Runs it and replies. If the sandbox has to be abandoned, it is closed and set to NULL. */
void invocation_run(struct invocation *invocation, struct sandbox **sandbox);
/* Pauses if the job's slice is over. False if it has been killed. */
MUST_CHECK bool invocation_goes_on(struct invocation *invocation);
/* For redis.call: returns the nested call's reply, which lasts until the next. */
struct bytes invocation_call(struct sandbox *sandbox, struct call *call);

/* When the core detaches. */
void invocation_forget_thread(void);
