#include "core/session/script/script_run.h"

#include "core/engine/client/client.h"
#include "core/engine/command/dispatch.h"
#include "core/runtime/core.h"
#include "core/runtime/host.h"
#include "core/runtime/stats/metric.h"
#include "core/runtime/task.h"
#include "core/session/script/fiber.h"
#include "core/store/eviction/eviction.h"
#include "core/store/keyspace/lockset.h"

#define FIRST_SLICE_NS (500 * NS_PER_US)
#define SLICE_NS (200 * NS_PER_US)
/* How often a waiting request checks whether it may start its run. */
#define WAIT_POLL_NS (500 * NS_PER_US)
#define RESTART_NS (2 * NS_PER_MS)
enum {
    RESTART_IDLE_FACTOR = 20
}; /* a run that starts over is idle for this many times its length */
enum { REPLY_BYTES_KEPT = 64 * 1024 };

/* The outcome of a detached run. The client's waiting request owns it as its kept state. */
struct result {
    struct reply reply;
    bool is_ready, has_changed;
    uint64_t elapsed_ns, restart_ns;
};

struct run {
    struct fiber fiber;
    void (*body)(struct call *call);
    struct call call;
    struct call *nested; /* the script call that an EXEC is running */
    struct bytes command_name;
    struct bytes *arguments; /* set by script_run_keep_arguments */
    struct reply reply;
    struct lockset locks;
    struct result *result; /* set once the run is detached */
    uint64_t start_ns, slice_end_ns;
    uint64_t restart_ns; /* when the request is to run again; 0 if this run answers it */
    int64_t unix_us;     /* the time at which the run began */
    bool is_running, must_stop;
};

static _Thread_local struct run runs[SCRIPT_RUNS_PER_CORE];
_Thread_local unsigned script_run_index;
static _Thread_local enum room room; /* what script_run_make_room found for the next run */

METRIC(detached_scripts, "stats", METRIC_COUNTER,
       "Number of scripts that outlasted their first time slice and continued in later ones.")

static inline struct run *current(void)
{
    return &runs[script_run_index];
}

/* Chooses where the next run will start. If no run is free, it leaves the last one current. */
static void choose_free_run(void)
{
    script_run_index = 0;
    while (current()->is_running && script_run_index + 1 < SCRIPT_RUNS_PER_CORE)
        script_run_index++;
}

static void run_body(void)
{
    current()->body(&current()->call);
    if (unlikely(current()->arguments)) {
        memory_free(MEMORY_BUFFERS, current()->arguments);
        current()->arguments = NULL;
    }
    current()->is_running = false;
}

static void release_result(void *state)
{
    struct result *result = state;
    reply_free(&result->reply);
    memory_free(MEMORY_BUFFERS, result);
}

static void finish_detached(void)
{
    lockset_release(&current()->locks);
    *current()->result = (struct result){.reply = current()->reply,
                                         .is_ready = true,
                                         .has_changed = current()->call.has_changed,
                                         .elapsed_ns = script_run_age_ns(),
                                         .restart_ns = current()->restart_ns};
    current()->reply = (struct reply){0};
    current()->result = NULL;
    current()->call.client->is_pinned = false;
    client_make_ready(current()->call.client);
}

static void resume_current(void)
{
    current()->slice_end_ns = host.monotonic_ns() + SLICE_NS;
    this_core.unix_us = current()->unix_us;
    this_core.unix_ms = current()->unix_us / 1000;
    running_command = current()->call.command;
    fiber_resume(&current()->fiber);
    running_command = NULL;
    core_read_clocks();
    if (!current()->is_running)
        finish_detached();
}

/* The detached runs take turns. */
static uint64_t run_slice(void)
{
    static _Thread_local unsigned turn;
    if (!script_run_is_active())
        return NEVER_NS;
    do
        turn = (turn + 1) % SCRIPT_RUNS_PER_CORE;
    while (!runs[turn].is_running);
    script_run_index = turn;
    resume_current();
    choose_free_run();
    return script_run_is_active() ? TASK_AGAIN : NEVER_NS;
}
TASK(TASK_LONG_SCRIPT, .run = run_slice)

static void detach(struct call *call)
{
    metric_add(&detached_scripts, 1);
    current()->unix_us = this_core.unix_us;
    if (!current()->arguments) {
        current()->command_name = bytes_of(call->command->name);
        current()->call.argv = &current()->command_name;
        current()->call.argc = 1;
    }
    current()->call.hashes = NULL;
    lockset_move(&current()->locks, call->locks,
                 current()->call.has_changed ||
                     (current()->nested && current()->nested->has_changed));
    current()->call.locks = &current()->locks;
    if (current()->nested)
        current()->nested->locks = &current()->locks;
    call->client->is_pinned = true;
    call_keep_for_reply(call, current()->result, release_result);
    call_wait(call, NEVER_NS);
    task_wake(TASK_LONG_SCRIPT, core_index());
    choose_free_run();
}

static void start(struct call *call, void (*body)(struct call *call))
{
    DEBUG_ASSERT(on_core() && !current()->is_running);
    current()->body = body;
    current()->call = *call;
    current()->call.reply = &current()->reply;
    current()->call.flags |= room == ROOM_NONE ? CALL_LACKS_ROOM : 0;
    current()->reply.protocol = call->reply->protocol;
    current()->start_ns = current()->restart_ns = 0;
    current()->is_running = true;
    fiber_start(&current()->fiber, run_body);
    if (unlikely(current()->is_running)) {
        detach(call);
        return;
    }
    reply_take(call->reply, &current()->reply);
    call->has_changed = current()->call.has_changed;
    if (unlikely(current()->restart_ns))
        call_wait(call, current()->restart_ns);
    if (unlikely(current()->reply.text.capacity > REPLY_BYTES_KEPT))
        reply_free(&current()->reply);
}

void script_run_execute(struct call *call, void (*body)(struct call *call))
{
    struct result *result = call_kept(call);
    call->is_logged = true; /* the nested calls do the logging */
    if (call->parent) {
        current()->nested = call;
        body(call);
        current()->nested = NULL;
    } else if (unlikely(result && result->restart_ns)) {
        call_wait(call, result->restart_ns);
        client_release_kept(call->client);
    } else if (unlikely(result && result->is_ready)) {
        reply_take(call->reply, &result->reply);
        call->has_changed = result->has_changed;
        if (!(call->command->flags & CMD_BRIEF))
            dispatch_add_time(result->elapsed_ns);
    } else if (unlikely(result || current()->is_running || lockset_is_reserved(call->locks))) {
        call_wait(call, result ? NEVER_NS : this_core.now_ns + WAIT_POLL_NS);
    } else if (unlikely(room == ROOM_COMING)) {
        call_yield(call);
    } else if (likely(current()->fiber.stack) || fiber_open(&current()->fiber)) {
        start(call, body);
    } else {
        call_out_of_memory(call);
    }
    room = ROOM_MADE;
}

void script_run_restart(void)
{
    uint64_t spent_ns = current()->start_ns ? script_run_age_ns() : 0;
    current()->restart_ns = host.monotonic_ns() + RESTART_NS + RESTART_IDLE_FACTOR * spent_ns;
}

bool script_run_is_resuming(struct call *call)
{
    if (likely(!call_kept(call)))
        return false;
    lockset_clear(call->locks);
    return true;
}

void script_run_want_locks(struct call *call)
{
    script_run_is_resuming(call);
}

void script_run_make_room(struct call *call)
{
    room = call->flags & CALL_REPLAYS
               ? ROOM_MADE
               : eviction_make_room(call->request_bytes, &call->client->freed_bytes);
}

/* A nested call needs no copy, because its arguments are in the transaction's queue. */
bool script_run_keep_arguments(struct call *call)
{
    if (call->parent || current()->arguments)
        return true;
    const struct bytes *argv = call->argv;
    size_t size = call->argc * sizeof *argv;
    for (size_t i = 0; i < call->argc; i++)
        size += argv[i].length;
    if (!(current()->arguments = memory_alloc(MEMORY_BUFFERS, size)))
        return false;
    char *at = (char *)(current()->arguments + call->argc);
    for (size_t i = 0; i < call->argc; at += argv[i++].length)
        current()->arguments[i] =
            (struct bytes){memcpy(at, argv[i].data, argv[i].length), argv[i].length};
    call->argv = current()->arguments;
    return true;
}

bool script_run_slice_is_over(void)
{
    uint64_t now_ns = host.monotonic_ns();
    if (!current()->start_ns) {
        current()->start_ns = now_ns;
        current()->slice_end_ns = now_ns + FIRST_SLICE_NS;
    }
    return now_ns >= current()->slice_end_ns || current()->must_stop;
}

bool script_run_pause(void)
{
    assert(current()->is_running);
    if (!current()->result)
        current()->result = memory_zalloc(MEMORY_BUFFERS, sizeof *current()->result);
    if (current()->result && !current()->must_stop)
        fiber_suspend(&current()->fiber);
    return !current()->must_stop;
}

uint64_t script_run_age_ns(void)
{
    return host.monotonic_ns() - current()->start_ns;
}

bool script_run_reply_is_due(const struct client *client)
{
    const struct result *result = client->kept;
    return result && client->release_kept == release_result && result->is_ready &&
           !result->restart_ns;
}

bool script_run_is_active(void)
{
    for (unsigned i = 0; i < SCRIPT_RUNS_PER_CORE; i++)
        if (runs[i].is_running)
            return true;
    return false;
}

bool script_run_must_wait(const struct call *call)
{
    return current()->is_running || room == ROOM_COMING || lockset_is_reserved(call->locks);
}

static void stop_current(void)
{
    if (current()->is_running) {
        current()->must_stop = true;
        fiber_resume(&current()->fiber);
        current()->must_stop = false;
        current()->locks.record.command_count = 0;
        finish_detached();
    }
    lockset_free(&current()->locks);
    reply_free(&current()->reply);
    fiber_close(&current()->fiber);
}

void script_run_stop(void)
{
    for (script_run_index = 0; script_run_index < SCRIPT_RUNS_PER_CORE; script_run_index++)
        stop_current();
    choose_free_run();
}
