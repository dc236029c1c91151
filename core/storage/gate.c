#include "core/storage/gate.h"

#include <pthread.h>

#include "core/aof/appender.h"
#include "core/aof/held.h"
#include "core/aof/replay.h"
#include "core/command/gate.h"
#include "core/snapshot/loading.h"
#include "core/worker/core.h"

#define RETRY_NS (NS_PER_MS / 2)

static unsigned conditions;

void storage_gate_set(enum storage_condition condition, bool holds)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    STORE_RELEASE(conditions, holds ? conditions | condition : conditions & ~(unsigned)condition);
    gate_switch_for_all(GATE_STORAGE, conditions != 0);
    pthread_mutex_unlock(&lock);
}

static bool wait_briefly(struct call *call)
{
    call_wait(call, this_core.now_ns + RETRY_NS);
    return false;
}

static bool is_named(const struct call *call, const char *name)
{
    return strcmp(call->command->name, name) == 0;
}

static bool refuse_for_failure(struct call *call, unsigned now)
{
    const char *failure = appender_failure();
    if (now & STORAGE_LOG_HAS_FAILED && failure)
        return call_refuse(call, "MISCONF Errors writing to the AOF file: %s", failure);
    return call_refuse(call, "MISCONF The last snapshot could not be saved, so commands that "
                             "change data are refused (stop-writes-on-bgsave-error). The server's "
                             "log has the cause.");
}

/* A transaction's writes have passed here when they were queued, and that paces them well enough;
 * but one that was queued before a freeze must not run during it. */
static bool must_wait(const struct call *call, unsigned now)
{
    if (call->parent || (call->flags & CALL_REPLAYS && replay_is_running()))
        return false;
    if (!(call->command->flags & (CMD_WRITE | CMD_MAY_REPLICATE)))
        return unlikely(now & (STORAGE_IS_FROZEN | STORAGE_LOG_IS_UNREADY)) &&
               is_named(call, "exec") && (now & STORAGE_IS_FROZEN || !(call->flags & CALL_REPLAYS));
    return now & (STORAGE_SNAPSHOT_IS_BEHIND | STORAGE_IS_FROZEN) ||
           (now & STORAGE_LOG_IS_UNREADY && !(call->flags & CALL_REPLAYS)) ||
           (now & STORAGE_LOG_IS_ON && !appender_has_room());
}

/* PING fails with the writes, as in Redis, so that health checks and Sentinel notice. */
static bool admit(struct call *call)
{
    unsigned now = LOAD_ACQUIRE(conditions), flags = call->command->flags;
    bool is_client = !(call->flags & CALL_REPLAYS);
    if (unlikely(now & STORAGE_IS_LOADING) && is_client && !(flags & CMD_LOADING))
        return call->parent || loading_is_slow()
                   ? call_refuse(call, "LOADING Redis is loading the dataset in memory")
                   : wait_briefly(call);
    if (unlikely(now & (STORAGE_SAVE_HAS_FAILED | STORAGE_LOG_HAS_FAILED)) && is_client &&
        (flags & CMD_WRITE || is_named(call, "ping")))
        return refuse_for_failure(call, now);
    if (unlikely(must_wait(call, now)))
        return wait_briefly(call);
    if (likely(!(now & STORAGE_LOG_SYNCS_ALWAYS)) || !is_client)
        return true;
    if (flags & (CMD_WRITE | CMD_MAY_REPLICATE) && !held_watch(call->client))
        return call_refuse(call, "OOM there is no memory to hold the reply until it is on disk");
    return call->parent || held_has_room(call->client) || wait_briefly(call);
}

GATE(GATE_STORAGE, .admit = admit)
