/* The memory fields of INFO, and MEMORY STATS and MEMORY PURGE. */
#include "core/base/machine.h"
#include "core/engine/command/call.h"
#include "core/runtime/stats/info.h"
#include "core/store/eviction/eviction.h"
#include "core/store/eviction/policy.h"
#include "core/store/heap/allocator.h"
#include "core/store/heap/arena.h"
#include "core/store/heap/blocks.h"
#include "core/store/heap/heap.h"
#include "core/store/heap/retire.h"
#include "core/store/keyspace/database.h"
#include "core/store/keyspace/defrag.h"

static int64_t read_used(void)
{
    return memory_used(MEMORY_DATA);
}

static int64_t read_peak(void)
{
    return memory_peak(MEMORY_DATA);
}

static int64_t read_buffers(void)
{
    return memory_used(MEMORY_BUFFERS);
}

static int64_t read_clients(void)
{
    return memory_used(MEMORY_CLIENTS);
}

METRIC(used_memory, "memory", METRIC_GAUGE,
       "Bytes of keys, values and their tables: what maxmemory limits.", .read = read_used)
METRIC(used_memory_peak, "memory", METRIC_GAUGE, "The highest value of used_memory.",
       .read = read_peak)
METRIC(used_memory_rss, "memory", METRIC_GAUGE, "The process's resident bytes.",
       .read = machine_resident_bytes)
METRIC(maxmemory, "memory", METRIC_GAUGE, "The limit on used_memory.", .read = eviction_limit_bytes)
METRIC(total_system_memory, "memory", METRIC_GAUGE, "Bytes of physical memory in the machine.",
       .read = machine_memory_bytes)
METRIC(mem_clients_normal, "memory", METRIC_GAUGE,
       "Bytes of connections and their buffers: what maxmemory-clients limits.",
       .read = read_clients)
METRIC(mem_heap_holes, "memory", METRIC_GAUGE, "Free bytes within pages that hold items.",
       .read = heap_free_slot_bytes)
METRIC(mem_allocator_holes, "memory", METRIC_GAUGE,
       "Free bytes within pages that hold collections, longer strings and expires tables.",
       .read = blocks_free_slot_bytes)
METRIC(mem_heap_spare, "memory", METRIC_GAUGE,
       "Bytes of free pages that will soon be returned to the system.", .read = arena_spare_bytes)
METRIC(mem_retired, "memory", METRIC_GAUGE, "Freed bytes that await an RCU grace period.",
       .read = retired_bytes)

static int64_t read_lua_states(void)
{
    return metric_total(metric_find("used_memory_lua")) +
           metric_total(metric_find("used_memory_vm_functions"));
}

static void write_human_readable(struct buffer *out, const char *name, int64_t bytes)
{
    static const char units[] = "BKMGT";
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= KIB && units[unit + 1]; unit++)
        amount /= KIB;
    info_line(out, "%s_human:%.*f%c", name, unit ? 2 : 0, amount, units[unit]);
}

static double fragmentation(void)
{
    return (double)machine_resident_bytes() / (double)(read_used() + read_buffers());
}

static void write_memory(struct buffer *out)
{
    const struct metric *shown[] = {&used_memory,
                                    &used_memory_peak,
                                    &used_memory_rss,
                                    &maxmemory,
                                    &total_system_memory,
                                    metric_find("used_memory_lua"),
                                    metric_find("used_memory_scripts")};
    for (size_t i = 0; i < ARRAY_COUNT(shown); i++)
        write_human_readable(out, shown[i]->name, metric_total(shown[i]));
    /* This is not a metric, because Prometheus reserves the suffix _total for counters. */
    int64_t lua_bytes = read_lua_states();
    info_line(out, "used_memory_vm_total:%lld", (long long)lua_bytes);
    write_human_readable(out, "used_memory_vm_total", lua_bytes);
    info_line(out, "maxmemory_policy:%s", policy_names[policy_now()]);
    info_line(out, "mem_not_counted_for_evict:0"); /* all of used_memory counts */
    info_line(out, "mem_fragmentation_ratio:%.2f", fragmentation());
}
INFO_WRITER(memory_writer, "memory", .write = write_memory)

static void run_stats(struct call *call)
{
    int64_t keys = 0;
    for (unsigned db = 0; db < LOAD_RELAXED(databases_used); db++)
        keys += (int64_t)database_size(db, 0, shard_count).keys;
    const struct {
        const char *name;
        int64_t value;
    } facts[] = {
        {"peak.allocated", read_peak()},
        {"total.allocated", read_used() + read_buffers()},
        {"clients.normal", read_clients()},
        {"dataset.bytes", read_used()},
        {"keys.count", keys},
        {"keys.bytes-per-key", keys ? read_used() / keys : 0},
    };
    reply_map(call->reply, ARRAY_COUNT(facts) + 1);
    for (size_t i = 0; i < ARRAY_COUNT(facts); i++)
        reply_named_integer(call->reply, facts[i].name, facts[i].value);
    reply_string(call->reply, "fragmentation");
    reply_double(call->reply, fragmentation());
}

static void run_purge(struct call *call)
{
    defrag_start(0);
    arena_release_soon();
    allocator_release_soon();
    reply_ok(call->reply);
}

// clang-format off
static const struct command commands[] = {
    {.name = "memory|stats", .run = run_stats, .arity = 2,
     .tips = TIP_NONDETERMINISTIC | TIP_REQUEST_ALL_SHARDS | TIP_RESPONSE_SPECIAL,
     .syntax = "", .summary = "Sums up the memory in use."},
    {.name = "memory|purge", .run = run_purge, .arity = 2,
     .tips = TIP_REQUEST_ALL_SHARDS | TIP_RESPONSE_ALL_SUCCEEDED,
     .syntax = "",
     .summary = "Starts compacting, and gives free pages back to the system without delay."},
};
// clang-format on
REGISTER_COMMANDS(commands)
