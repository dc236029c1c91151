#include "core/replication/heartbeat.h"

#include "core/base/log.h"
#include "core/replication/replica.h"
#include "core/replication/settings.h"
#include "core/snapshot/errand.h"
#include "core/worker/core.h"
#include "core/worker/task.h"

#define BEAT_NS (NS_PER_S / 4)

static uint64_t pinged_ns, needed_ns;

static bool backlog_is_stale(void)
{
    uint64_t life_ns = (uint64_t)LOAD_RELAXED(replication_settings.backlog_life_s) * NS_PER_S;
    if (!needed_ns || replicas_count() || !history_now().is_own)
        needed_ns = this_core.now_ns;
    return life_ns && this_core.now_ns > needed_ns + life_ns;
}

static uint64_t drop_backlog(struct errand *errand)
{
    (void)errand;
    if (backlog_is_stale()) {
        log_line(LOG_LEVEL_NOTICE, "Dropping the backlog: no replica has come back for it");
        history_forget();
    }
    return NEVER_NS;
}

static uint64_t beat(void)
{
    static struct errand dropper = {drop_backlog, .locks_all_shards = true};
    if (this_core.index != 0)
        return NEVER_NS;
    if (!replicas_count() && !history_now().is_kept) {
        needed_ns = pinged_ns = 0;
        return NEVER_NS;
    }
    uint64_t period_ns = (uint64_t)LOAD_RELAXED(replication_settings.ping_period_s) * NS_PER_S;
    bool is_due = pinged_ns && this_core.now_ns >= pinged_ns + period_ns;
    if (is_due && replicas_count())
        history_ping();
    if (is_due || !pinged_ns)
        pinged_ns = this_core.now_ns;
    replicas_recount();
    if (backlog_is_stale())
        errand_post(&dropper);
    return this_core.now_ns + BEAT_NS;
}
TASK(heart, beat)

void heartbeat_wake(void)
{
    task_wake(&heart, 0);
}
