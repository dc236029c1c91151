#include "core/eviction/heat.h"

#include "core/eviction/eviction.h"
#include "core/heap/retire.h"
#include "core/keyspace/database.h"
#include "core/worker/core.h"
#include "core/worker/module.h"

enum {
    PROBATION_SHARE = 10, /* one key in so many */
    FULL_SHARE = 32,      /* memory counts as full within one part in so many of the limit */
    NEARLY_FULL_SHARE = 4,
    BLOCK_ENTRIES = 127,
    PREFETCH_DISTANCE = 8,
    GHOSTS_MIN = 64,
};

int64_t eviction_policy;
const char *const policy_names[] = {"volatile-lru",   "volatile-lfu", "volatile-random",
                                    "volatile-ttl",   "allkeys-lru",  "allkeys-lfu",
                                    "allkeys-random", "noeviction",   NULL};

struct block {
    struct block *next;
    struct probationer entries[BLOCK_ENTRIES];
};

static _Thread_local struct {
    struct block *oldest, *newest;
    unsigned taken, added; /* within those two blocks */
    uint64_t count;
} queue;

/* Fingerprints of keys evicted from probation; a newer one overwrites an older. Any core writes
 * them without a lock, and the table is replaced, under RCU, when the keys have outgrown it. */
struct ghosts {
    uint64_t count;
    uint16_t prints[];
};

static struct ghosts *ghosts;
static uint64_t key_count;

static uint64_t probation_share(void)
{
    return LOAD_RELAXED(key_count) / PROBATION_SHARE / core_count;
}

static struct probationer take_oldest(void)
{
    struct block *block = queue.oldest;
    struct probationer oldest = block->entries[queue.taken++];
    if (--queue.count == 0 || queue.taken == BLOCK_ENTRIES) {
        queue.oldest = block->next;
        queue.taken = 0;
        memory_free(MEMORY_DATA, block);
    }
    return oldest;
}

OUT_OF_LINE static bool add_probationer(const struct key *key)
{
    if (queue.count > 2 * probation_share() + BLOCK_ENTRIES)
        take_oldest(); /* nobody is evicting; the hand will see to that key */
    if (queue.count == 0 || queue.added == BLOCK_ENTRIES) {
        struct block *block = memory_alloc(MEMORY_DATA, sizeof *block);
        if (!block)
            return false;
        block->next = NULL;
        *(queue.count ? &queue.newest->next : &queue.oldest) = block;
        queue.newest = block;
        queue.added = 0;
    }
    queue.newest->entries[queue.added++] =
        (struct probationer){key->hash, (uint16_t)(key->shard - shards), (uint16_t)key->db};
    queue.count++;
    return true;
}

static uint16_t *ghost_of(unsigned shard, uint32_t hash, uint16_t *print)
{
    struct ghosts *table = LOAD_ACQUIRE(ghosts);
    *print = (uint16_t)(hash ^ shard << 4) | 1;
    return table ? &table->prints[hash * table->count >> 32] : NULL;
}

/* Evicting one key at a time would wait for three cache misses each. */
static void prefetch_ahead(unsigned distance, bool item_too)
{
    unsigned index = queue.taken + distance;
    if (distance >= queue.count)
        return;
    const struct block *block = index < BLOCK_ENTRIES ? queue.oldest : queue.oldest->next;
    struct probationer next = block->entries[index % BLOCK_ENTRIES];
    const struct partition *partition = shard_partition(&shards[next.shard], next.db);
    const void *bucket = partition ? keymap_prefetch_bucket(&partition->table, next.hash) : NULL;
    uint16_t print;
    if (bucket && item_too)
        keymap_prefetch_item(bucket, next.hash);
    else
        __builtin_prefetch(ghost_of(next.shard, next.hash, &print));
}

bool heat_take_probationer(struct probationer *oldest)
{
    if (queue.count <= probation_share())
        return false;
    prefetch_ahead(2 * PREFETCH_DISTANCE, false);
    prefetch_ahead(PREFETCH_DISTANCE, true);
    *oldest = take_oldest();
    return true;
}

void heat_leave_ghost(const struct key *key)
{
    uint16_t print, *ghost = ghost_of(key->shard->index, key->hash, &print);
    if (ghost)
        STORE_RELAXED(*ghost, print);
}

static bool has_ghost(const struct key *key)
{
    uint16_t print, *ghost = ghost_of(key->shard->index, key->hash, &print);
    return ghost && LOAD_RELAXED(*ghost) == print;
}

void heat_set_key_count(uint64_t count)
{
    STORE_RELAXED(key_count, count);
    struct ghosts *old = LOAD_ACQUIRE(ghosts);
    count = MIN(MAX(count, GHOSTS_MIN), UINT32_MAX);
    if (!policy_uses_heat(policy_now()) ||
        (old && count < 2 * old->count && old->count < 2 * count))
        return;
    struct ghosts *table = memory_zalloc(MEMORY_DATA, sizeof *table + count * sizeof(uint16_t));
    if (!table)
        return;
    table->count = count;
    if ((old = __atomic_exchange_n(&ghosts, table, __ATOMIC_ACQ_REL)))
        retire_block(old);
}

/* Made only once memory is full, the ghosts would cost a wave of evictions. */
OUT_OF_LINE static void prepare_ghosts(void)
{
    uint64_t count = 0;
    for (unsigned db = 0; db < LOAD_RELAXED(databases_used); db++)
        count += database_size(db, 0, shard_count).keys;
    heat_set_key_count(count + count / (NEARLY_FULL_SHARE - 1));
}

static bool is_full_within(int64_t share)
{
    int64_t limit = eviction_limit_bytes();
    return limit && memory_used(MEMORY_DATA) > limit - limit / share;
}

void heat_start(struct item *item, const struct key *key)
{
    enum policy policy = policy_now();
    if (!policy_uses_heat(policy))
        return;
    if (key->item)
        item_set_field(item, ITEM_HEAT_SHIFT, ITEM_HEAT_MASK, heat_of(key->item));
    else if (unlikely(!LOAD_RELAXED(ghosts)) && is_full_within(NEARLY_FULL_SHARE))
        prepare_ghosts();
    else if (is_full_within(FULL_SHARE) &&
             (item_deadline_ms(item) || !policy_is_volatile(policy)) && !has_ghost(key) &&
             add_probationer(key))
        item_set_field(item, ITEM_HEAT_SHIFT, ITEM_HEAT_MASK, HEAT_ON_PROBATION);
}

static void detach(void)
{
    while (queue.count)
        take_oldest();
}

static void stop(void)
{
    memory_free(MEMORY_DATA, ghosts);
    ghosts = NULL;
    key_count = 0;
}
MODULE(heat_module, .detach = detach, .stop = stop)
