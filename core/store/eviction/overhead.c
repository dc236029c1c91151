/* Items are compacted one page at a time, but blocks only in defragmentation passes that visit all
 * values. So a pass starts when half of the allowance is used, and writers get the other half in
 * proportion to its progress. A large keyspace would need a long pass for every few megabytes.
 * While writers wait for such passes, eviction therefore keeps a reserve below maxmemory, which
 * widens the allowance. */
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

static int64_t withheld_bytes, reserve_bytes;
static uint64_t reserve_until_ns;

static _Thread_local struct {
    unsigned pass;
    int64_t waste_at_pass; /* the waste when this core first saw the pass */
    bool is_waiting;
    uint64_t since_ns;
    unsigned first_pass, walks_left; /* progress of the current wait */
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

void overhead_note_new_limit(void)
{
    STORE_RELAXED(reserve_until_ns, 0);
    withhold(charged_metadata_bytes(eviction_limit_bytes()), 0);
}

bool overhead_give_up_reserve(void)
{
    bool had_some = LOAD_RELAXED(reserve_bytes) > 0;
    if (had_some)
        overhead_note_new_limit();
    return had_some;
}

static int64_t waste_allowance(void)
{
    return WASTE_BYTES + WASTE_BYTES_PER_CORE * core_count;
}

static bool must_wait_for_compaction(int64_t waste, int64_t reserve)
{
    int64_t allowance = waste_allowance(), half = (allowance + reserve) / 2;
    if (waste <= allowance - half)
        return false;
    defrag_start(waste > allowance ? LEAST_GAIN_BYTES : half / 2);
    struct defrag_progress progress = defrag_progress();
    if (own.pass != progress.pass) {
        own.pass = progress.pass;
        own.waste_at_pass = MIN(waste + MIB, allowance);
    }
    if (waste <= allowance - (allowance - own.waste_at_pass) * progress.tables_left / shard_count)
        return false;
    if (progress.is_long && policy_now() != POLICY_NONE)
        STORE_RELAXED(reserve_until_ns, this_core.now_ns + RESERVE_NS);
    defrag_help();
    if (waste > allowance || heap_free_slot_bytes() > half / 2)
        compaction_run_urgently();
    return true;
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
        (progress.walks_left != own.walks_left && progress.pass - own.first_pass <= 1))
        own.since_ns = this_core.now_ns;
    own.is_waiting = true;
    own.least_waste = MIN(own.least_waste, waste);
    own.walks_left = progress.walks_left;
    return this_core.now_ns < own.since_ns + WAIT_TIMEOUT_NS;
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
    int64_t room = MAX(limit - metadata - memory_used(MEMORY_DATA) - bytes, 0);
    int64_t waste = heap_free_slot_bytes() + blocks_free_slot_bytes() + retired - room;
    if (limit && must_wait_for_compaction(waste, reserve))
        return should_keep_waiting(waste);
    own.is_waiting = false;
    if (limit && must_wait_for_release(waste))
        return true;
    memory_recently_allocated = 0;
    return false;
}

bool overhead_must_wait(size_t bytes)
{
    memory_recently_allocated += BYTES_PER_WRITE + (int64_t)bytes;
    return unlikely(memory_recently_allocated >= BYTES_PER_CHECK) && check_overhead((int64_t)bytes);
}
