/* The server side of `mayflyctl keys hottest`. It counts key accesses for a while, through a gate
 * that is otherwise off.
 *
 * Each core counts in a fixed-size table, using the Misra-Gries algorithm within each bucket. An
 * access to a key that has no slot takes one vote from the bucket's weakest entry, and replaces
 * that entry when its votes reach zero. A count is therefore never too high, and a hot key is
 * counted from its first few accesses. */
#include <stdlib.h>

#include "control/admin/key_choice.h"
#include "control/admin/values.h"
#include "core/base/memory.h"
#include "core/engine/client/client.h"
#include "core/engine/command/gate.h"
#include "core/runtime/core.h"
#include "core/runtime/host.h"

enum { WAYS = 4, SLOTS = 4096, SECONDS_MAX = 3600 };

struct hot_key {
    uint64_t identity; /* a hash of the name and the database */
    int64_t uses, writes;
    unsigned db;
    struct kept_name name;
};

struct table {
    struct {
        uint64_t identity;
        int64_t votes;
    } slots[SLOTS];
    struct hot_key keys[SLOTS];
    int64_t uses;
};

struct hottest {
    struct job job;
    struct core_job core_job;
    struct key_choice choice;
    uint64_t start_ns, length_ns;
    struct table *tables; /* one per core */
};

static struct hottest *running; /* used only by the main thread */
static _Thread_local struct hottest *watcher;

static void count_use(size_t index, enum key_use use, void *context)
{
    (void)use;
    const struct call *call = context;
    if (!key_is_chosen(&watcher->choice, call->db, call->argv[index]))
        return;
    struct table *table = &watcher->tables[core_index()];
    uint64_t identity = call_hash(call, index) + call->db;
    size_t first = identity % (SLOTS / WAYS) * WAYS, slot = first, weakest = first;
    for (; slot < first + WAYS && table->slots[slot].identity != identity; slot++)
        weakest = table->slots[slot].votes < table->slots[weakest].votes ? slot : weakest;
    table->uses++;
    if (slot == first + WAYS) {
        if (--table->slots[weakest].votes > 0)
            return;
        slot = weakest;
        table->slots[slot].identity = identity;
        table->slots[slot].votes = 0;
        table->keys[slot] = (struct hot_key){.identity = identity, .db = call->db};
        kept_name_set(&table->keys[slot].name, call->argv[index]);
    }
    table->slots[slot].votes++;
    table->keys[slot].uses++;
    table->keys[slot].writes += (call->command->flags & CMD_WRITE) != 0;
}

/* Counts the keys of a call. A call that is retried after a busy lock has already been counted. */
static bool observe(struct call *call)
{
    if (watcher && (call->parent || !(call->client->lock_failures || call->flags & CALL_RESUMED)))
        command_visit_keys(call->command, call->argc, call->argv, count_use, call);
    return true;
}
GATE(GATE_HOT_KEYS, .admit = observe)

static uint64_t watch(struct core_job *core_job)
{
    watcher = CONTAINER_OF(core_job, struct hottest, core_job);
    uint64_t end_ns = watcher->start_ns + watcher->length_ns;
    return this_core.now_ns < end_ns ? end_ns : NEVER_NS;
}

static void leave(struct core_job *core_job)
{
    (void)core_job;
    watcher = NULL;
}

static int by_identity(const void *first, const void *second)
{
    const struct hot_key *a = *(struct hot_key *const *)first,
                         *b = *(struct hot_key *const *)second;
    return (a->identity > b->identity) - (a->identity < b->identity);
}

static int most_uses_first(const void *first, const void *second)
{
    const struct hot_key *a = *(struct hot_key *const *)first,
                         *b = *(struct hot_key *const *)second;
    return (a->uses < b->uses) - (a->uses > b->uses);
}

/* Sums the cores' counts for each key, and sorts the hottest keys first. */
static void rank(struct hot_key **keys, size_t count)
{
    qsort(keys, count, sizeof(void *), by_identity);
    for (size_t i = 1; i < count; i++) {
        if (keys[i]->identity == keys[i - 1]->identity) {
            keys[i]->uses += keys[i - 1]->uses;
            keys[i]->writes += keys[i - 1]->writes;
            keys[i - 1]->uses = 0;
        }
    }
    qsort(keys, count, sizeof(void *), most_uses_first);
}

static json_t *report(struct job *job, struct buffer *error)
{
    (void)error;
    struct hottest *hottest = (struct hottest *)job;
    size_t count = (size_t)core_count * SLOTS;
    struct hot_key **keys = memory_alloc(MEMORY_BUFFERS, count * sizeof(void *));
    if (!keys)
        return NULL;
    int64_t all_uses = 0;
    for (unsigned core = 0; core < core_count; core++)
        all_uses += hottest->tables[core].uses;
    for (size_t i = 0; i < count; i++)
        keys[i] = &hottest->tables[i / SLOTS].keys[i % SLOTS];
    rank(keys, count);
    json_t *rows = json_array();
    for (size_t i = 0; i < MIN(count, (size_t)hottest->choice.limit) && keys[i]->uses; i++)
        json_array_append_new(
            rows,
            json_pack("{s:I, s:I, s:o, s:o, s:i, s:o}", "uses", (json_int_t)keys[i]->uses, "per_s",
                      (json_int_t)keys[i]->uses / (json_int_t)(hottest->length_ns / NS_PER_S),
                      "share_percent", value_percent(keys[i]->uses, all_uses), "writes_percent",
                      value_percent(keys[i]->writes, keys[i]->uses), "db", (int)keys[i]->db, "key",
                      kept_name_value(&keys[i]->name)));
    memory_free(MEMORY_BUFFERS, keys);
    return rows;
}

static int percent(const struct job *job)
{
    const struct hottest *hottest = (const struct hottest *)job;
    return (int)MIN(100 * (host.monotonic_ns() - hottest->start_ns) / hottest->length_ns, 100);
}

static void release(struct job *job)
{
    struct hottest *hottest = (struct hottest *)job;
    if (running == hottest) {
        gate_switch_for_all(GATE_HOT_KEYS, false);
        running = NULL;
    }
    buffer_free(&hottest->choice.pattern);
    memory_free(MEMORY_BUFFERS, hottest->tables);
}

static json_t *handle_hottest(const json_t *request, struct buffer *error)
{
    static const struct job_kind kind = {
        .size = sizeof(struct hottest), .poll = report, .release = release, .pause_ms = 10};
    if (running) {
        buffer_printf(error, "another `keys hottest` is watching; try again when it has finished");
        return NULL;
    }
    struct hottest *hottest = job_new(&kind);
    int64_t seconds = 0;
    if (!hottest || !key_choice_read(&hottest->choice, request, error) ||
        !request_number(request, "seconds", 1, SECONDS_MAX, &seconds, error) ||
        !(hottest->tables = memory_zalloc(MEMORY_BUFFERS, core_count * sizeof *hottest->tables)))
        return NULL;
    running = hottest;
    hottest->start_ns = host.monotonic_ns();
    hottest->length_ns = (uint64_t)seconds * NS_PER_S;
    hottest->job.percent = percent;
    hottest->core_job = (struct core_job){.step = watch, .leave = leave};
    gate_switch_for_all(GATE_HOT_KEYS, true);
    return job_start_on_cores(&hottest->job, &hottest->core_job);
}

static const struct admin_request requests[] = {{.name = "keys hottest", .handle = handle_hottest}};
REGISTER_ADMIN_REQUESTS(requests)
