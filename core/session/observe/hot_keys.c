/* Each core counts in a fixed-size table, using the weighted Misra-Gries algorithm within each
 * bucket. An amount for a key that has no slot is taken from the votes of the bucket's weakest
 * entry, and replaces that entry when its votes reach zero. A count is therefore never too high,
 * and a hot key is counted from its first few accesses. */
#include "core/session/observe/hot_keys.h"

#include <pthread.h>

#include "core/base/memory.h"
#include "core/base/number.h"
#include "core/engine/command/gate.h"
#include "core/runtime/core.h"

enum { WAYS = 4, SLOTS = 4096 };

struct table {
    struct {
        uint64_t identity; /* a hash of the key */
        int64_t votes;
    } slots[SLOTS];
    struct hot_key keys[SLOTS];
};

struct counter {
    bool is_running;
    struct hot_options options;
    int64_t total;
    struct table *table; /* NULL if only the total is kept */
};

/* A core's lock is contended only while an owner starts, stops or reads its measure. */
static struct core_counters {
    pthread_mutex_t lock;
    struct counter counters[HOT_MEASURE_COUNT];
} CACHE_ALIGNED cores[CORES_MAX];

static pthread_mutex_t gate_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned running_measures;

AT_LOAD(open_hot_key_locks)
{
    for (size_t core = 0; core < CORES_MAX; core++)
        pthread_mutex_init(&cores[core].lock, NULL);
}

/* ---- Counting */

struct charge {
    const struct call *call;
    struct counter *counter;
    int64_t amount; /* for each key */
    bool separates_databases;
};

static void add_to_table(const struct charge *charge, size_t argument)
{
    const struct call *call = charge->call;
    struct table *table = charge->counter->table;
    uint64_t identity = call_hash(call, argument) + (charge->separates_databases ? call->db : 0);
    size_t first = identity % (SLOTS / WAYS) * WAYS, slot = first, weakest = first;
    for (; slot < first + WAYS && table->slots[slot].identity != identity; slot++)
        weakest = table->slots[slot].votes < table->slots[weakest].votes ? slot : weakest;
    if (slot == first + WAYS) {
        if ((table->slots[weakest].votes -= charge->amount) > 0)
            return;
        slot = weakest;
        table->slots[slot].identity = identity;
        table->slots[slot].votes = 0;
        table->keys[slot] = (struct hot_key){.db = call->db};
        kept_name_set(&table->keys[slot].name, call->argv[argument]);
    }
    table->slots[slot].votes += charge->amount;
    table->keys[slot].amount += charge->amount;
    table->keys[slot].amount_of_writes += call->command->flags & CMD_WRITE ? charge->amount : 0;
}

struct key_visit {
    struct charge charge;
    bool is_sampled;
    int64_t remainder; /* of dividing among the keys; it counts only towards the total */
};

static void charge_key(size_t index, enum key_use use, void *context)
{
    (void)use;
    struct key_visit *visit = context;
    const struct call *call = visit->charge.call;
    struct counter *counter = visit->charge.counter;
    if (counter->options.is_chosen &&
        !counter->options.is_chosen(counter->options.context, call->db, call->argv[index]))
        return;
    counter->total += visit->charge.amount + visit->remainder;
    visit->remainder = 0;
    if (visit->is_sampled && visit->charge.amount)
        add_to_table(&visit->charge, index);
}

static void count_key(size_t index, enum key_use use, void *count)
{
    (void)index, (void)use;
    ++*(int64_t *)count;
}

static size_t header_bytes(size_t count)
{
    char text[INTEGER_TEXT_MAX];
    return sizeof "*\r\n" - 1 + format_integer(text, (int64_t)count).length;
}

/* A transaction's commands have no request of their own, so their size is worked out. */
static size_t request_bytes_of(const struct call *call)
{
    if (!call->parent)
        return call->request_bytes;
    size_t bytes = header_bytes(call->argc);
    for (size_t i = 0; i < call->argc; i++)
        bytes += header_bytes(call->argv[i].length) + call->argv[i].length + sizeof "\r\n" - 1;
    return bytes;
}

static void on_timed(struct call *call, size_t mark, uint64_t elapsed_ns, unsigned weight)
{
    (void)weight;
    int64_t key_count = 0;
    command_visit_keys(call->command, call->argc, call->argv, count_key, &key_count);
    if (!key_count)
        return;
    bool is_in_script = call->parent && call->flags & CALL_IN_SCRIPT;
    size_t bytes = request_bytes_of(call) + reply_size_since(call->reply, mark);
    const int64_t amounts[HOT_MEASURE_COUNT] = {
        [HOT_ACCESSES] = call->command->categories & ACL_SCRIPTING ? 0 : key_count,
        [HOT_TIME_NS] = is_in_script ? 0 : (int64_t)elapsed_ns,
        [HOT_NETWORK_BYTES] = is_in_script ? 0 : (int64_t)bytes};
    struct core_counters *own = &cores[core_index()];
    pthread_mutex_lock(&own->lock);
    for (enum hot_measure measure = 0; measure < HOT_MEASURE_COUNT; measure++) {
        struct counter *counter = &own->counters[measure];
        if (!counter->is_running || !amounts[measure])
            continue;
        struct key_visit visit = {
            .charge = {.call = call,
                       .counter = counter,
                       .amount = amounts[measure] / key_count,
                       .separates_databases = measure == HOT_ACCESSES},
            .is_sampled =
                counter->table && !random_below(&this_core.random, counter->options.sample_ratio),
            .remainder = amounts[measure] % key_count};
        command_visit_keys(call->command, call->argc, call->argv, charge_key, &visit);
    }
    pthread_mutex_unlock(&own->lock);
}
GATE(GATE_HOT_KEYS, .timed = on_timed)

/* ---- Starting and stopping */

static void switch_gate(enum hot_measure measure, bool on)
{
    pthread_mutex_lock(&gate_lock);
    running_measures = (running_measures & ~(1U << measure)) | (unsigned)on << measure;
    gate_time_all(GATE_HOT_KEYS, running_measures);
    gate_switch_for_all(GATE_HOT_KEYS, running_measures);
    pthread_mutex_unlock(&gate_lock);
}

static void replace_counter(unsigned core, enum hot_measure measure, struct counter counter)
{
    pthread_mutex_lock(&cores[core].lock);
    struct table *old_table = cores[core].counters[measure].table;
    cores[core].counters[measure] = counter;
    pthread_mutex_unlock(&cores[core].lock);
    memory_free(MEMORY_BUFFERS, old_table);
}

bool hot_keys_start(enum hot_measure measure, const struct hot_options *options)
{
    for (unsigned core = 0; core < core_count; core++) {
        struct counter counter = {.is_running = true, .options = *options};
        if (!options->keeps_total_only &&
            !(counter.table = memory_zalloc(MEMORY_BUFFERS, sizeof *counter.table))) {
            hot_keys_clear(measure);
            return false;
        }
        replace_counter(core, measure, counter);
    }
    switch_gate(measure, true);
    return true;
}

void hot_keys_stop(enum hot_measure measure)
{
    switch_gate(measure, false);
    for (unsigned core = 0; core < core_count; core++) {
        pthread_mutex_lock(&cores[core].lock);
        cores[core].counters[measure].is_running = false;
        pthread_mutex_unlock(&cores[core].lock);
    }
}

void hot_keys_clear(enum hot_measure measure)
{
    switch_gate(measure, false);
    for (unsigned core = 0; core < core_count; core++)
        replace_counter(core, measure, (struct counter){0});
}

/* ---- Reading */

int64_t hot_keys_total(enum hot_measure measure)
{
    int64_t total = 0;
    for (unsigned core = 0; core < core_count; core++) {
        pthread_mutex_lock(&cores[core].lock);
        total += cores[core].counters[measure].total;
        pthread_mutex_unlock(&cores[core].lock);
    }
    return total;
}

/* One key's amounts on all cores, and the slot in which it has the largest. */
struct sum {
    uint64_t identity;
    int64_t amount, amount_of_writes, largest;
    unsigned core, slot;
};

/* `sums` is an open-addressing hash table with room for twice the slots of all cores. */
static void add_core(struct sum *sums, size_t size, unsigned core, enum hot_measure measure)
{
    pthread_mutex_lock(&cores[core].lock);
    const struct table *table = cores[core].counters[measure].table;
    for (unsigned slot = 0; table && slot < SLOTS; slot++) {
        uint64_t identity = table->slots[slot].identity;
        if (!table->slots[slot].votes)
            continue;
        size_t at = identity % size;
        while (sums[at].amount && sums[at].identity != identity)
            at = (at + 1) % size;
        struct sum *sum = &sums[at];
        const struct hot_key *key = &table->keys[slot];
        sum->identity = identity;
        sum->amount += key->amount;
        sum->amount_of_writes += key->amount_of_writes;
        if (key->amount > sum->largest) {
            sum->largest = key->amount;
            sum->core = core;
            sum->slot = slot;
        }
    }
    pthread_mutex_unlock(&cores[core].lock);
}

/* Moves the `limit` largest sums to the front, in descending order. Returns how many there are. */
static size_t select_largest(struct sum *sums, size_t size, size_t limit)
{
    size_t count = 0;
    for (size_t i = 0; i < size; i++) {
        struct sum sum = sums[i];
        if (!sum.amount || (count == limit && sum.amount <= sums[count - 1].amount))
            continue;
        count += count < limit;
        size_t at = count - 1;
        for (; at > 0 && sums[at - 1].amount < sum.amount; at--)
            sums[at] = sums[at - 1];
        sums[at] = sum;
    }
    return count;
}

/* Returns false if another key has taken the slot since it was summed. */
static bool read_key(struct hot_key *key, const struct sum *sum, enum hot_measure measure)
{
    pthread_mutex_lock(&cores[sum->core].lock);
    const struct table *table = cores[sum->core].counters[measure].table;
    bool is_present = table->slots[sum->slot].identity == sum->identity;
    *key = table->keys[sum->slot];
    pthread_mutex_unlock(&cores[sum->core].lock);
    key->amount = sum->amount;
    key->amount_of_writes = sum->amount_of_writes;
    return is_present;
}

struct hot_key *hot_keys_rank(enum hot_measure measure, size_t *count)
{
    assert(*count > 0);
    size_t size = (size_t)2 * core_count * SLOTS;
    struct sum *sums = memory_zalloc(MEMORY_BUFFERS, size * sizeof *sums);
    struct hot_key *keys = sums ? memory_alloc(MEMORY_BUFFERS, *count * sizeof *keys) : NULL;
    if (keys) {
        for (unsigned core = 0; core < core_count; core++)
            add_core(sums, size, core, measure);
        size_t selected = select_largest(sums, size, *count);
        *count = 0;
        for (size_t i = 0; i < selected; i++)
            *count += read_key(&keys[*count], &sums[i], measure);
    }
    memory_free(MEMORY_BUFFERS, sums);
    return keys;
}
