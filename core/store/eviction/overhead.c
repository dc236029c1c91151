/* Items are compacted one page at a time, but blocks only in defragmentation passes that visit all
 * values. So a pass starts when half of the allowance is used, and writers get the other half in
 * proportion to its progress. While the waste is ahead of that schedule, each write first does or
 * awaits a number of the pass's steps that follows from its own size, as in an incremental garbage
 * collector. No write waits for a whole pass, shard or collection.
 *
 * A large keyspace would need a long pass for every few megabytes. While writers pay for such
 * passes, eviction therefore keeps a reserve below maxmemory, which widens the allowance. A very
 * long pass may also exceed the allowance, which limits what a written byte can cost. */
#include "core/store/eviction/overhead.h"

#include "core/runtime/core.h"
#include "core/runtime/stats/metric.h"
#include "core/store/eviction/eviction.h"
#include "core/store/eviction/policy.h"
#include "core/store/heap/allocator.h"
#include "core/store/heap/arena.h"
#include "core/store/heap/blocks.h"
#include "core/store/heap/heap.h"
#include "core/store/heap/retire.h"
#include "core/store/keyspace/compaction.h"
#include "core/store/keyspace/defrag.h"

enum {
    /* A core checks the overhead after 64 small writes, and sooner after large ones. */
    BYTES_PER_CHECK = 256 * 1024,
    BYTES_PER_WRITE = BYTES_PER_CHECK / 64,
    RESERVE_SHARE = 32, /* the reserve plus the allowance is 1/32 of maxmemory */
    METADATA_SHARE_MAX = 16,

    /* A pass allows at least this much new waste for each of its steps. */
    WASTE_BYTES_PER_STEP = 8,
    /* At this lag behind the schedule, a write pays for as much waste as its own size. It pays in
     * proportion at other lags, so the lag settles where the payments match the new waste. */
    USUAL_LAG_BYTES = 512 * 1024,
    LAG_BYTES_MAX = 2 * USUAL_LAG_BYTES, /* beyond this, large writes wait */
    LARGE_WRITE_BYTES = 32 * 1024,
    WRITE_BYTES_ADDED = 128,    /* a write allocates a little more than its request */
    STEPS_AT_ONCE = 32,         /* the work of a waiting write in one loop iteration */
    STEPS_PER_WRITE_MAX = 2048, /* about two milliseconds */
};
#define WASTE_BYTES (4 * MIB)
#define WASTE_BYTES_PER_CORE (8 * MIB)
#define SPARE_BYTES (4 * MIB)
#define METADATA_BYTES (8 * MIB)
#define LEAST_GAIN_BYTES (MIB / 2)
#define RETIRED_BYTES_MAX GIB /* applies regardless of maxmemory */
#define RESERVE_NS (5 * NS_PER_S)
/* A long script can keep compaction out of its shards. After this long without progress, writes to
 * other shards proceed. */
#define WAIT_TIMEOUT_NS NS_PER_S
/* The timeout for a write that waits only for defragmentation steps, while the waste is within its
 * bound. */
#define STEP_TIMEOUT_NS NS_PER_MS

static int64_t withheld_bytes, reserve_bytes;
static uint64_t reserve_until_ns;
/* What the pages still hold beyond a maxmemory that has been lowered. Eviction turns that into
 * waste without using more memory, so writers do not wait for it. It only falls. */
static int64_t inherited_bytes;

static _Thread_local struct {
    unsigned pass;
    int64_t waste_at_pass; /* the waste when this core first saw the pass */
    int64_t paid_at_step;  /* the writes so far are paid for once the pass has reached this step */
    int64_t overtaking_steps; /* what smaller writes may still add to that without waiting */
    int64_t steps_seen;
    uint64_t step_seen_ns;
    bool is_waiting;
    uint64_t since_ns;
    unsigned first_pass; /* progress of the current wait */
    int64_t steps_done;
    int64_t least_waste;
} own;

METRIC(mem_withheld, "memory", METRIC_GAUGE,
       "Bytes of maxmemory that are set aside for allocator metadata and defragmentation.",
       .read = overhead_withheld_bytes)

int64_t overhead_withheld_bytes(void)
{
    return LOAD_RELAXED(withheld_bytes);
}

static int64_t charged_metadata_bytes(int64_t limit)
{
    int64_t bytes = arena_descriptor_bytes() + heap_tail_bytes() + allocator_metadata_bytes();
    return MIN(MAX(bytes - METADATA_BYTES, 0), limit / METADATA_SHARE_MAX);
}

static void withhold(int64_t metadata, int64_t reserve)
{
    if (LOAD_RELAXED(reserve_bytes) != reserve)
        STORE_RELAXED(reserve_bytes, reserve);
    if (LOAD_RELAXED(withheld_bytes) != metadata + reserve)
        STORE_RELAXED(withheld_bytes, metadata + reserve);
}

static void drop_reserve(void)
{
    STORE_RELAXED(reserve_until_ns, 0);
    withhold(charged_metadata_bytes(eviction_limit_bytes()), 0);
}

void overhead_note_new_limit(void)
{
    drop_reserve();
    STORE_RELAXED(inherited_bytes, INT64_MAX);
}

bool overhead_give_up_reserve(void)
{
    bool had_some = LOAD_RELAXED(reserve_bytes) > 0;
    if (had_some)
        drop_reserve();
    return had_some;
}

static int64_t waste_allowance(void)
{
    return WASTE_BYTES + WASTE_BYTES_PER_CORE * core_count;
}

static void help_pass(int64_t steps)
{
    while (steps > 0 && defrag_help())
        steps--;
}

/* Returns whether a write that costs `steps` may proceed. It pays afterwards: this core's next
 * write waits until the pass has done those steps. Smaller writes may overtake, up to the same
 * total. */
static bool pay(int64_t steps, const struct defrag_progress *progress)
{
    if (own.steps_seen != progress->steps_done) {
        own.steps_seen = progress->steps_done;
        own.step_seen_ns = this_core.now_ns;
    }
    if (progress->steps_done >= own.paid_at_step) {
        own.paid_at_step = progress->steps_done + steps;
        own.overtaking_steps = MAX(own.overtaking_steps, steps);
        return true;
    }
    if (2 * steps <= own.overtaking_steps) {
        own.paid_at_step += steps;
        own.overtaking_steps -= steps;
        return true;
    }
    /* The amount varies, or the same one of several waiting clients could always be next. */
    help_pass(1 + (int64_t)random_below(&this_core.random, STEPS_AT_ONCE));
    return this_core.now_ns >= own.step_seen_ns + STEP_TIMEOUT_NS;
}

enum pace {
    PACE_ON_SCHEDULE,
    PACE_PAID,
    PACE_OWING,      /* the write waits for a bounded number of steps */
    PACE_FAR_BEHIND, /* the write waits until the waste has fallen or the schedule has caught up */
};

static enum pace keep_pace(int64_t waste, int64_t reserve, int64_t bytes)
{
    int64_t allowance = waste_allowance(), half = (allowance + reserve) / 2;
    if (waste <= allowance - half)
        return PACE_ON_SCHEDULE;
    defrag_start(waste > allowance - LAG_BYTES_MAX ? LEAST_GAIN_BYTES : half / 2);
    struct defrag_progress progress = defrag_progress();
    if (own.pass != progress.pass) {
        own.pass = progress.pass;
        own.waste_at_pass = MIN(waste, allowance - LAG_BYTES_MAX);
        own.paid_at_step = 0;
    }
    /* The schedule rises by `span` during the pass, and ends at `top`. */
    int64_t planned = MAX(progress.steps_planned, 1), top = allowance - LAG_BYTES_MAX,
            lag = waste - top;
    int64_t span = MAX(top - own.waste_at_pass, planned * WASTE_BYTES_PER_STEP);
    int64_t bound = MAX(allowance, own.waste_at_pass + span + LAG_BYTES_MAX);
    if (progress.is_running)
        lag = waste - own.waste_at_pass - span * MIN(progress.steps_done, planned) / planned;
    if (lag <= 0)
        return PACE_ON_SCHEDULE;
    if (progress.is_long && policy_now() != POLICY_NONE)
        STORE_RELAXED(reserve_until_ns, this_core.now_ns + RESERVE_NS);
    if (waste > allowance - LAG_BYTES_MAX || heap_free_slot_bytes() > half / 2)
        compaction_run_urgently();
    if (waste > bound ||
        (lag > LAG_BYTES_MAX && bytes > LARGE_WRITE_BYTES && progress.is_running)) {
        help_pass(STEPS_AT_ONCE);
        return PACE_FAR_BEHIND;
    }
    int64_t owed_bytes = lag * MIN(bytes + WRITE_BYTES_ADDED, USUAL_LAG_BYTES) / USUAL_LAG_BYTES;
    int64_t steps = MIN(1 + owed_bytes * planned / span, STEPS_PER_WRITE_MAX);
    return !progress.is_running || pay(steps, &progress) ? PACE_PAID : PACE_OWING;
}

/* The purge thread is woken a little early, so that writers seldom have to wait for it. */
static bool must_wait_for_release(int64_t waste)
{
    int64_t allowed = MAX(waste_allowance() - waste, 0) + SPARE_BYTES;
    int64_t in_arena = arena_spare_bytes(), early = allowed - SPARE_BYTES / 2;
    if (in_arena + allocator_spare_bytes() <= early)
        return false;
    allocator_measure();
    int64_t in_allocator = allocator_spare_bytes();
    if (in_arena + in_allocator > early && in_allocator > SPARE_BYTES / 2)
        allocator_release_soon();
    if (in_arena + in_allocator <= allowed)
        return false;
    if (in_arena > SPARE_BYTES / 2)
        arena_release_some();
    return true;
}

/* Returns whether a writer should keep waiting. The timeout restarts whenever waste falls or a pass
 * makes progress. Only the current pass counts, and the next one, which sees all free slots. */
static bool should_keep_waiting(int64_t waste)
{
    struct defrag_progress progress = defrag_progress();
    if (!own.is_waiting) {
        own.first_pass = progress.pass;
        own.least_waste = INT64_MAX;
    }
    if (waste < own.least_waste ||
        (progress.steps_done != own.steps_done && progress.pass - own.first_pass <= 1))
        own.since_ns = this_core.now_ns;
    own.is_waiting = true;
    own.least_waste = MIN(own.least_waste, waste);
    own.steps_done = progress.steps_done;
    return this_core.now_ns < own.since_ns + WAIT_TIMEOUT_NS;
}

static int64_t update_inherited(int64_t bytes_over_limit)
{
    int64_t bytes = MAX(bytes_over_limit - waste_allowance() / 2, 0);
    int64_t old = LOAD_RELAXED(inherited_bytes);
    if (bytes < old)
        __atomic_compare_exchange_n(&inherited_bytes, &(int64_t){old}, bytes, false,
                                    __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return MIN(bytes, old);
}

OUT_OF_LINE static bool check_overhead(int64_t bytes)
{
    int64_t limit = eviction_limit_bytes(), retired = retired_bytes();
    if (retired > RETIRED_BYTES_MAX)
        return should_keep_waiting(retired);
    int64_t metadata = charged_metadata_bytes(limit), reserve = 0;
    if (this_core.now_ns < LOAD_RELAXED(reserve_until_ns))
        reserve = MAX(limit / RESERVE_SHARE - waste_allowance(), 0);
    withhold(metadata, reserve);
    int64_t room = limit - metadata - memory_used(MEMORY_DATA);
    int64_t free_bytes = heap_free_slot_bytes() + blocks_free_slot_bytes() + retired;
    int64_t waste = free_bytes - MAX(room - bytes, 0);
    enum pace pace = PACE_ON_SCHEDULE;
    if (limit)
        pace = keep_pace(waste - update_inherited(free_bytes - room), reserve, bytes);
    if (pace == PACE_FAR_BEHIND)
        return should_keep_waiting(waste);
    own.is_waiting = false;
    if (pace == PACE_OWING || (limit && must_wait_for_release(waste)))
        return true;
    /* While writes have to pay, each one is checked. */
    memory_recently_allocated = pace == PACE_PAID ? BYTES_PER_CHECK : 0;
    return false;
}

bool overhead_must_wait(size_t bytes)
{
    memory_recently_allocated += BYTES_PER_WRITE + (int64_t)bytes;
    return unlikely(memory_recently_allocated >= BYTES_PER_CHECK) && check_overhead((int64_t)bytes);
}
