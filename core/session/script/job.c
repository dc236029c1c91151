#include "core/session/script/job.h"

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
#define TURN_WAIT_NS (500 * NS_PER_US) /* between a waiting job's looks at the running one */
enum { REPLY_BYTES_KEPT = 64 * 1024 };

/* What a detached job leaves for its client's request, which keeps it. */
struct result {
    struct reply reply;
    bool is_ready, has_changed;
    uint64_t elapsed_ns;
};

static _Thread_local struct {
    struct fiber fiber;
    void (*body)(struct call *call);
    struct call call;
    struct call *nested; /* the script that an EXEC is running */
    struct bytes command_name;
    struct bytes *arguments; /* if they are kept */
    struct reply reply;
    struct lockset locks;
    struct result *result; /* once it is detached */
    uint64_t start_ns, slice_end_ns;
    int64_t unix_us; /* when it began */
    enum room room;
    bool is_running, must_stop;
} job;

METRIC(detached_scripts, "stats", METRIC_COUNTER,
       "Scripts that outlasted their first slice, and went on between other requests.")

static void run_body(void)
{
    job.body(&job.call);
    if (unlikely(job.arguments)) {
        memory_free(MEMORY_BUFFERS, job.arguments);
        job.arguments = NULL;
    }
    job.is_running = false;
}

static void release_result(void *state)
{
    struct result *result = state;
    reply_free(&result->reply);
    memory_free(MEMORY_BUFFERS, result);
}

static void finish_detached(void)
{
    lockset_release(&job.locks);
    *job.result = (struct result){.reply = job.reply,
                                  .is_ready = true,
                                  .has_changed = job.call.has_changed,
                                  .elapsed_ns = job_age_ns()};
    job.reply = (struct reply){0};
    job.result = NULL;
    job.call.client->is_pinned = false;
    client_make_ready(job.call.client);
}

static uint64_t run_slice(void)
{
    if (!job.result)
        return NEVER_NS;
    job.slice_end_ns = host.monotonic_ns() + SLICE_NS;
    this_core.unix_us = job.unix_us;
    this_core.unix_ms = job.unix_us / 1000;
    fiber_resume(&job.fiber);
    core_read_clocks();
    if (job.is_running)
        return TASK_AGAIN;
    finish_detached();
    return NEVER_NS;
}
TASK(TASK_LONG_SCRIPT, .run = run_slice)

static void detach(struct call *call)
{
    metric_add(&detached_scripts, 1);
    job.unix_us = this_core.unix_us;
    if (!job.arguments) {
        job.command_name = bytes_of(call->command->name);
        job.call.argv = &job.command_name;
        job.call.argc = 1;
    }
    job.call.hashes = NULL;
    lockset_move(&job.locks, call->locks);
    job.call.locks = &job.locks;
    if (job.nested)
        job.nested->locks = &job.locks;
    call->client->is_pinned = true;
    call_keep_for_reply(call, job.result, release_result);
    call_wait(call, NEVER_NS);
    task_wake(TASK_LONG_SCRIPT, core_index());
}

static void start(struct call *call, void (*body)(struct call *call))
{
    job.body = body;
    job.call = *call;
    job.call.reply = &job.reply;
    job.call.flags |= job.room == ROOM_NONE ? CALL_LACKS_ROOM : 0;
    job.reply.protocol = call->reply->protocol;
    job.start_ns = 0;
    job.is_running = true;
    fiber_start(&job.fiber, run_body);
    if (unlikely(job.is_running)) {
        detach(call);
        return;
    }
    reply_take(call->reply, &job.reply);
    call->has_changed = job.call.has_changed;
    if (unlikely(job.reply.text.capacity > REPLY_BYTES_KEPT))
        reply_free(&job.reply);
}

void job_run(struct call *call, void (*body)(struct call *call))
{
    struct result *result = call_kept(call);
    call->is_logged = true; /* by its nested calls */
    if (call->parent) {
        job.nested = call;
        body(call);
        job.nested = NULL;
    } else if (unlikely(result && result->is_ready)) {
        reply_take(call->reply, &result->reply);
        call->has_changed = result->has_changed;
        if (!(call->command->flags & CMD_BRIEF))
            dispatch_add_time(result->elapsed_ns);
    } else if (unlikely(result || job.is_running)) {
        call_wait(call, result ? NEVER_NS : this_core.now_ns + TURN_WAIT_NS);
    } else if (unlikely(job.room == ROOM_COMING)) {
        call_yield(call);
    } else if (likely(job.fiber.stack) || fiber_open(&job.fiber)) {
        start(call, body);
    } else {
        call_out_of_memory(call);
    }
    job.room = ROOM_MADE;
}

bool job_has_the_locks(struct call *call)
{
    if (likely(!call_kept(call)))
        return false;
    lockset_clear(call->locks);
    return true;
}

void job_want_locks(struct call *call)
{
    job_has_the_locks(call);
}

void job_make_room(struct call *call)
{
    job.room = call->flags & CALL_REPLAYS
                   ? ROOM_MADE
                   : eviction_make_room(call->request_bytes, &call->client->freed_bytes);
}

/* A nested call's are in its transaction's queue. */
bool job_keep_arguments(struct call *call)
{
    if (call->parent || job.arguments)
        return true;
    const struct bytes *argv = call->argv;
    size_t size = call->argc * sizeof *argv;
    for (size_t i = 0; i < call->argc; i++)
        size += argv[i].length;
    if (!(job.arguments = memory_alloc(MEMORY_BUFFERS, size)))
        return false;
    char *at = (char *)(job.arguments + call->argc);
    for (size_t i = 0; i < call->argc; at += argv[i++].length)
        job.arguments[i] = (struct bytes){memcpy(at, argv[i].data, argv[i].length), argv[i].length};
    call->argv = job.arguments;
    return true;
}

bool job_slice_is_over(void)
{
    uint64_t now_ns = host.monotonic_ns();
    if (!job.start_ns) {
        job.start_ns = now_ns;
        job.slice_end_ns = now_ns + FIRST_SLICE_NS;
    }
    return now_ns >= job.slice_end_ns || job.must_stop;
}

bool job_pause(void)
{
    if (!job.result)
        job.result = memory_zalloc(MEMORY_BUFFERS, sizeof *job.result);
    if (job.result && !job.must_stop)
        fiber_suspend(&job.fiber);
    return !job.must_stop;
}

uint64_t job_age_ns(void)
{
    return host.monotonic_ns() - job.start_ns;
}

bool job_reply_is_due(const struct client *client)
{
    const struct result *result = client->kept;
    return result && client->release_kept == release_result && result->is_ready;
}

bool job_is_running(void)
{
    return job.is_running;
}

bool job_must_wait(void)
{
    return job.is_running || job.room == ROOM_COMING;
}

void job_stop(void)
{
    if (job.is_running) {
        job.must_stop = true;
        fiber_resume(&job.fiber);
        job.must_stop = false;
        job.locks.record.command_count = 0;
        finish_detached();
    }
    lockset_free(&job.locks);
    reply_free(&job.reply);
    fiber_close(&job.fiber);
}
