#include "core/keyspace/repack.h"

#include "core/keyspace/value_type.h"
#include "core/keyspace/walk.h"
#include "core/stats/metric.h"
#include "core/worker/core.h"
#include "core/worker/module.h"
#include "core/worker/task.h"

enum {
    OBJECT_BYTES_MAX = 16 * 1024, /* a block this large has pages of its own */
    FREES_PER_LOOK = 512,
    HOLES_TOLERATED = 16, /* one part in so many of the data, if that is more than below */
};
#define HOLE_BYTES_TOLERATED (4 * MIB)
#define LOOK_INTERVAL_NS (100 * NS_PER_MS)

METRIC(objects_repacked, "stats", METRIC_COUNTER,
       "Collections and long strings copied so that jemalloc's pages could be freed.")
METRIC(mem_allocator_holes, "memory", METRIC_GAUGE, "Free bytes within jemalloc's pages.",
       memory_hole_bytes)

static unsigned round_number, cores_at_work;
static int64_t stubborn_bytes; /* the holes that the last round left */

static _Thread_local struct {
    struct key_walk walk;
    unsigned frees, round_number;
    uint64_t next_look_ns;
} own;

static void repack_object(struct key *key)
{
    if (item_is_inline(key->item))
        return;
    const struct value_type *type = value_types[item_type(key->item)];
    void *object = item_object(key->item);
    if (type->memory(object) >= OBJECT_BYTES_MAX)
        return;
    void *copy =
        item_type(key->item) == TYPE_STRING ? blob_copy(blob_bytes(object)) : type->copy(object);
    if (!copy)
        return;
    item_set_object(key->item, copy);
    while (!type->free_step(object, OBJECT_BYTES_MAX)) {
    }
    metric_add(&objects_repacked, 1);
}

static uint64_t repack(void);
TASK(repacker, repack)

static void consider_a_round(void)
{
    int64_t holes = memory_hole_bytes(), stubborn = MIN(LOAD_RELAXED(stubborn_bytes), holes);
    int64_t tolerated = MAX(HOLE_BYTES_TOLERATED, memory_used(MEMORY_DATA) / HOLES_TOLERATED);
    unsigned none = 0;
    STORE_RELAXED(stubborn_bytes, stubborn);
    if (holes > stubborn + tolerated &&
        __atomic_compare_exchange_n(&cores_at_work, &none, core_count, false, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED)) {
        __atomic_fetch_add(&round_number, 1, __ATOMIC_RELAXED);
        task_wake_everywhere(&repacker);
    }
}

/* Holes that appear during a round may lie behind it, so they do not count as stubborn. */
static uint64_t walk_on(void)
{
    uint64_t next_ns = key_walk_go_on(&own.walk);
    if (next_ns != NEVER_NS)
        return next_ns;
    memory_pack_tightly(false);
    if (__atomic_sub_fetch(&cores_at_work, 1, __ATOMIC_RELAXED) == 0 && own.frees < FREES_PER_LOOK)
        STORE_RELAXED(stubborn_bytes, memory_hole_bytes());
    return TASK_AGAIN;
}

static uint64_t repack(void)
{
    if (own.round_number != LOAD_RELAXED(round_number)) {
        own.round_number++;
        own.walk = (struct key_walk){repack_object, SHARDS_PER_CORE};
        memory_pack_tightly(true);
    }
    if (own.walk.shards_left)
        return walk_on();
    if (own.frees < FREES_PER_LOOK)
        return NEVER_NS;
    if (this_core.now_ns >= own.next_look_ns && !LOAD_RELAXED(cores_at_work)) {
        own.frees = 0;
        consider_a_round();
    }
    if (this_core.now_ns >= own.next_look_ns)
        own.next_look_ns = this_core.now_ns + LOOK_INTERVAL_NS;
    return own.next_look_ns;
}

OUT_OF_LINE void repack_note_freed_object(void)
{
    if (own.frees < FREES_PER_LOOK && ++own.frees == FREES_PER_LOOK)
        task_wake(&repacker, this_core.index);
}

static void attach(void)
{
    own = (typeof(own)){0};
}

static void stop(void)
{
    round_number = cores_at_work = 0;
    stubborn_bytes = 0;
}
MODULE(repack_module, .attach = attach, .stop = stop)
