/* Two quantities are held in check. What keys use is kept under maxmemory, by freeing what is dead
 * or discarded and then, as the policy allows, what is alive. What the heap holds beyond that
 * (holes, spare pages, slots that await a grace period) is never a reason to evict: it is kept
 * under a fixed allowance by compacting, while writers wait. */
#include "core/eviction/eviction.h"

#include "core/eviction/policy.h"
#include "core/eviction/victim.h"
#include "core/expiry/expiry.h"
#include "core/heap/arena.h"
#include "core/heap/garbage.h"
#include "core/heap/heap.h"
#include "core/heap/retire.h"
#include "core/keyspace/upkeep.h"
#include "core/settings/setting.h"
#include "core/stats/metric.h"
#include "core/worker/core.h"
#include "core/worker/task.h"

enum {
    /* In one turn. A larger write takes more, or it would wait for thousands of busy turns. */
    STEPS_PER_WRITE = 16,
    STEPS_PER_WRITE_MAX = 128,
    BYTES_PER_FURTHER_STEP = 1024,
    WRITES_PER_SLACK_CHECK = 64,
};
#define SLACK_BYTES (8 * MIB)
#define SLACK_BYTES_PER_CORE (8 * MIB)
#define RETIRED_BYTES_MAX GIB /* whatever maxmemory is */
/* A long script can keep the compactor from its shards. Writes to the others then go ahead. */
#define SLACK_PATIENCE_NS NS_PER_S

static int64_t limit_bytes;

static uint64_t evict_excess(void);
TASK(evictor, evict_excess)

static void limit_changed(void)
{
    task_wake_everywhere(&evictor);
}

static const struct setting settings[] = {
    {"maxmemory", SETTING_BYTES, SETTING_MAY_BE_SHARE, .number = &limit_bytes, .initial = "70%",
     .max = INT64_MAX, .changed = limit_changed,
     .help = "The memory that keys may use: a size, or a share of the machine's or the control "
             "group's memory; 0 for no limit."},
    {"maxmemory-policy", SETTING_CHOICE, .number = &eviction_policy, .choices = policy_names,
     .initial = "noeviction", .changed = limit_changed,
     .help = "Which keys may be evicted at maxmemory. With none to evict, writes get an error."},
};
REGISTER_SETTINGS(settings)

METRIC(memory_stalls, "memory", METRIC_COUNTER, "Turns that a write waited for memory to be freed.")

int64_t eviction_limit_bytes(void)
{
    return LOAD_RELAXED(limit_bytes);
}

static bool fits(int64_t bytes)
{
    int64_t limit = eviction_limit_bytes();
    return !limit || memory_used(MEMORY_DATA) + bytes <= limit;
}

bool eviction_is_over_limit(void)
{
    return !fits(0);
}

bool eviction_could_fit(size_t bytes)
{
    if (fits((int64_t)bytes))
        return true;
    task_wake(&evictor, this_core.index);
    return policy_now() != POLICY_NONE && (int64_t)bytes < eviction_limit_bytes();
}

/* What is already dead or discarded goes before anything alive. */
static enum room free_something(void)
{
    if (garbage_collect_some() || expiry_reclaim_anywhere() || garbage_count() > 0)
        return ROOM_COMING;
    return expiry_may_remove() && victim_evict_some() ? ROOM_COMING : ROOM_NONE;
}

static uint64_t evict_excess(void)
{
    while (!fits(0) && free_something() == ROOM_COMING)
        if (slice_is_over())
            return TASK_AGAIN;
    return NEVER_NS;
}

OUT_OF_LINE static bool has_too_much_slack(void)
{
    int64_t retired = retired_bytes(), slack = heap_hole_bytes() + arena_spare_bytes() + retired;
    return retired > RETIRED_BYTES_MAX ||
           (slack > SLACK_BYTES + SLACK_BYTES_PER_CORE * core_count &&
            !fits(slack - SLACK_BYTES - SLACK_BYTES_PER_CORE * core_count));
}

static inline bool must_wait_for_slack(void)
{
    static _Thread_local unsigned writes;
    static _Thread_local uint64_t since_ns;
    if (likely(++writes < WRITES_PER_SLACK_CHECK))
        return false;
    if (!has_too_much_slack()) {
        writes = 0;
        since_ns = 0;
        return false;
    }
    since_ns = since_ns ? since_ns : this_core.now_ns;
    upkeep_compact_urgently();
    if (arena_spare_bytes() > SLACK_BYTES / 2)
        arena_release_soon();
    return this_core.now_ns < since_ns + SLACK_PATIENCE_NS;
}

/* A write that has freed as much as it needs goes ahead, so a lowered limit stalls nobody. A large
 * one frees over several turns, and other writes may take that room meanwhile: it goes ahead all
 * the same, and they make up for it. */
OUT_OF_LINE static enum room free_enough(int64_t bytes, int64_t *freed_bytes)
{
    if (bytes >= eviction_limit_bytes())
        return ROOM_NONE;
    int64_t used_before = memory_used(MEMORY_DATA);
    int64_t steps = MIN(STEPS_PER_WRITE + bytes / BYTES_PER_FURTHER_STEP, STEPS_PER_WRITE_MAX);
    for (int step = 0; step < steps; step++) {
        if (free_something() == ROOM_NONE)
            return ROOM_NONE;
        if (fits(bytes))
            return ROOM_MADE;
    }
    task_wake(&evictor, this_core.index);
    int64_t used_after = memory_used(MEMORY_DATA);
    *freed_bytes += MAX(used_before - used_after, 0);
    bool has_paid = *freed_bytes >= 2 * bytes + MEMORY_SLACK / 8;
    return policy_now() != POLICY_NONE && has_paid ? ROOM_MADE : ROOM_COMING;
}

enum room eviction_make_room(size_t bytes, int64_t *freed_bytes)
{
    enum room room =
        likely(fits((int64_t)bytes)) ? ROOM_MADE : free_enough((int64_t)bytes, freed_bytes);
    if (room == ROOM_MADE && unlikely(must_wait_for_slack()))
        room = ROOM_COMING;
    if (unlikely(room == ROOM_COMING))
        metric_add(&memory_stalls, 1);
    else
        *freed_bytes = 0;
    return room;
}
