#include "core/durability/replication/heartbeat.h"

#include "core/base/log.h"
#include "core/durability/replication/failover.h"
#include "core/durability/replication/lag.h"
#include "core/durability/replication/replica.h"
#include "core/durability/replication/settings.h"
#include "core/runtime/core.h"
#include "core/runtime/task.h"
#include "core/store/keyspace/exclusive_task.h"

#define HEARTBEAT_PERIOD_NS (NS_PER_S / 4)

static uint64_t pinged_ns, needed_ns;

static bool backlog_is_stale(void)
{
    uint64_t ttl_ns = (uint64_t)LOAD_RELAXED(replication_settings.backlog_ttl_s) * NS_PER_S;
    if (!needed_ns || replicas_count() || !backlog_state().is_own)
        needed_ns = this_core.now_ns;
    return ttl_ns && this_core.now_ns > needed_ns + ttl_ns;
}

static uint64_t drop_backlog(void)
{
    if (backlog_is_stale()) {
        log_line(LOG_LEVEL_NOTICE,
                 "Dropping the backlog: there has been no replica for repl-backlog-ttl");
        backlog_reset();
    }
    return NEVER_NS;
}
EXCLUSIVE_TASK(TASK_BACKLOG_DROP, drop_backlog)

static uint64_t run_heartbeat(void)
{
    if (core_index() != 0)
        return NEVER_NS;
    if (!replicas_count() && !backlog_state().is_kept) {
        needed_ns = pinged_ns = 0;
        return NEVER_NS;
    }
    uint64_t period_ns = (uint64_t)LOAD_RELAXED(replication_settings.ping_period_s) * NS_PER_S;
    bool is_due = pinged_ns && this_core.now_ns >= pinged_ns + period_ns;
    /* During a failover, a ping would leave the target behind again. */
    if (is_due && replicas_count() && !failover_is_running())
        backlog_ping();
    if (is_due || !pinged_ns)
        pinged_ns = this_core.now_ns;
    replicas_recount();
    lag_sample();
    if (backlog_is_stale())
        exclusive_task_wake(TASK_BACKLOG_DROP);
    return this_core.now_ns + HEARTBEAT_PERIOD_NS;
}
TASK(TASK_REPLICATION_HEARTBEAT, .run = run_heartbeat)

void heartbeat_wake(void)
{
    task_wake(TASK_REPLICATION_HEARTBEAT, 0);
}
