/* Items are compacted a page at a time, but blocks only in rounds that walk all values. So a round
 * starts when half the allowance is gone, and writers get the other half in step with its progress.
 * A large keyspace would need a long round for every few megabytes. While its writers wait for
 * such rounds, eviction therefore keeps a reserve below maxmemory, which widens the allowance. */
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
    /* A core looks after 64 small writes, and sooner after large ones. */
    BYTES_PER_LOOK = 256 * 1024,
    BYTES_PER_WRITE = BYTES_PER_LOOK / 64,
    RESERVE_SHARE = 32, /* of maxmemory, with the allowance */
    RECORDS_SHARE_MAX = 16,
};
#define WASTE_BYTES (4 * MIB)
#define WASTE_BYTES_PER_CORE (8 * MIB)
#define SPARE_BYTES (4 * MIB)
#define RECORD_BYTES (8 * MIB)
#define LEAST_GAIN_BYTES (MIB / 2)
#define RETIRED_BYTES_MAX GIB /* whatever maxmemory is */
#define RESERVE_NS (5 * NS_PER_S)
/* A long script can keep the compactors from its shards. Writes to the others then go ahead. */
#define PATIENCE_NS NS_PER_S

static int64_t withheld_bytes, reserve_bytes;
static uint64_t reserve_until_ns;

static _Thread_local struct {
    unsigned round;
    int64_t waste_at_round; /* when this core first saw it */
    bool is_waiting;
    uint64_t since_ns;
    unsigned first_round, walks_left; /* of this wait */
    int64_t least_waste;
} own;

METRIC(mem_withheld, "memory", METRIC_GAUGE,
       "Bytes of maxmemory that are set aside for allocator metadata and defragmentation.",
       .read = overhead_withheld_bytes)

int64_t overhead_withheld_bytes(void)
{
    return LOAD_RELAXED(withheld_bytes);
}

static int64_t charged_record_bytes(int64_t limit)
{
    int64_t bytes = arena_descriptor_bytes() + heap_tail_bytes() + allocator_record_bytes();
    return MIN(MAX(bytes - RECORD_BYTES, 0), limit / RECORDS_SHARE_MAX);
}

static void withhold(int64_t records, int64_t reserve)
{
    if (LOAD_RELAXED(reserve_bytes) != reserve)
        STORE_RELAXED(reserve_bytes, reserve);
    if (LOAD_RELAXED(withheld_bytes) != records + reserve)
        STORE_RELAXED(withheld_bytes, records + reserve);
}

void overhead_note_new_limit(void)
{
    STORE_RELAXED(reserve_until_ns, 0);
    withhold(charged_record_bytes(eviction_limit_bytes()), 0);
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
    if (own.round != progress.round) {
        own.round = progress.round;
        own.waste_at_round = MIN(waste + MIB, allowance);
    }
    if (waste <= allowance - (allowance - own.waste_at_round) * progress.tables_left / shard_count)
        return false;
    if (progress.is_long && policy_now() != POLICY_NONE)
        STORE_RELAXED(reserve_until_ns, this_core.now_ns + RESERVE_NS);
    defrag_help();
    if (waste > allowance || heap_free_slot_bytes() > half / 2)
        compaction_run_urgently();
    return true;
}

/* The helper thread is called a little early, so that writers seldom wait for it. */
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

/* A wait goes on while waste falls, or a round gets on: this one, or the next, which sees all
 * holes. */
static bool has_patience(int64_t waste)
{
    struct defrag_progress progress = defrag_progress();
    if (!own.is_waiting) {
        own.first_round = progress.round;
        own.least_waste = INT64_MAX;
    }
    if (waste < own.least_waste ||
        (progress.walks_left != own.walks_left && progress.round - own.first_round <= 1))
        own.since_ns = this_core.now_ns;
    own.is_waiting = true;
    own.least_waste = MIN(own.least_waste, waste);
    own.walks_left = progress.walks_left;
    return this_core.now_ns < own.since_ns + PATIENCE_NS;
}

OUT_OF_LINE static bool look(int64_t bytes)
{
    int64_t limit = eviction_limit_bytes(), retired = retired_bytes();
    if (retired > RETIRED_BYTES_MAX)
        return has_patience(retired);
    int64_t records = charged_record_bytes(limit), reserve = 0;
    if (this_core.now_ns < LOAD_RELAXED(reserve_until_ns))
        reserve = MAX(limit / RESERVE_SHARE - waste_allowance(), 0);
    withhold(records, reserve);
    int64_t room = MAX(limit - records - memory_used(MEMORY_DATA) - bytes, 0);
    int64_t waste = heap_free_slot_bytes() + blocks_free_slot_bytes() + retired - room;
    if (limit && must_wait_for_compaction(waste, reserve))
        return has_patience(waste);
    own.is_waiting = false;
    if (limit && must_wait_for_release(waste))
        return true;
    memory_recently_allocated = 0;
    return false;
}

bool overhead_must_wait(size_t bytes)
{
    memory_recently_allocated += BYTES_PER_WRITE + (int64_t)bytes;
    return unlikely(memory_recently_allocated >= BYTES_PER_LOOK) && look((int64_t)bytes);
}
