#include "core/store/eviction/usage.h"

#include "core/runtime/core.h"
#include "core/runtime/module.h"
#include "core/store/eviction/eviction.h"
#include "core/store/eviction/overhead.h"

enum {
    PROBATION_SHARE = 10, /* the probation queues hold 1/10 of the keys */
    FULL_SHARE = 128,     /* memory counts as full within 1/128 of the limit */
    BLOCK_ENTRIES = 127,
    PREFETCH_DISTANCE = 8,
    GHOSTS_MIN = 32,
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
    unsigned taken, added; /* entries taken from `oldest`, and added to `newest` */
    uint64_t count;
} queue;

/* Each shard's ghost table holds fingerprints of keys that were evicted from probation. It is
 * protected by the shard's lock, and a newer fingerprint overwrites an older one. The table grows
 * gradually with the evictions, so that its own memory never triggers a burst of them. */
static struct ghosts {
    uint16_t *fingerprints;
    uint32_t capacity, added;
} ghosts[SHARDS_MAX];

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
        memory_free(MEMORY_PINNED, block);
    }
    return oldest;
}

OUT_OF_LINE static bool add_probationer(const struct key *key)
{
    if (queue.count > 2 * probation_share() + BLOCK_ENTRIES)
        take_oldest(); /* nothing is being evicted, so leave that key to the clock hand */
    if (queue.count == 0 || queue.added == BLOCK_ENTRIES) {
        struct block *block = memory_alloc(MEMORY_PINNED, sizeof *block);
        if (!block)
            return false;
        block->next = NULL;
        *(queue.count ? &queue.newest->next : &queue.oldest) = block;
        queue.newest = block;
        queue.added = 0;
    }
    queue.newest->entries[queue.added++] = (struct probationer){
        .hash = key->hash, .shard = (uint16_t)(key->shard - shards), .db = (uint16_t)key->db};
    queue.count++;
    return true;
}

static uint16_t fingerprint_of(uint32_t hash)
{
    return (uint16_t)hash | 1;
}

static size_t ghost_index(const struct ghosts *table, uint32_t hash)
{
    return (uint64_t)hash * table->capacity >> 32;
}

/* Without prefetching, each eviction would wait for two cache misses. */
static void prefetch_ahead(unsigned distance, bool item_too)
{
    unsigned index = queue.taken + distance;
    if (distance >= queue.count)
        return;
    const struct block *block = index < BLOCK_ENTRIES ? queue.oldest : queue.oldest->next;
    struct probationer next = block->entries[index % BLOCK_ENTRIES];
    const struct partition *partition = shard_partition(&shards[next.shard], next.db);
    struct probe home =
        partition ? keymap_prefetch_bucket(&partition->table, next.hash) : (struct probe){0};
    if (home.buckets && item_too)
        keymap_prefetch_item(&home, next.hash);
}

bool usage_take_probationer(struct probationer *oldest)
{
    if (queue.count <= probation_share())
        return false;
    prefetch_ahead(2 * PREFETCH_DISTANCE, false);
    prefetch_ahead(PREFETCH_DISTANCE, true);
    *oldest = take_oldest();
    return true;
}

static void resize_ghosts(struct ghosts *table, uint32_t capacity)
{
    uint16_t *fingerprints = memory_zalloc(MEMORY_PINNED, capacity * sizeof *fingerprints);
    if (!fingerprints)
        return;
    /* Indexes follow the order of the hashes, so the old table only needs to be scaled. */
    for (uint64_t i = 0; table->fingerprints && i < capacity; i++)
        fingerprints[i] =
            table->fingerprints[(2 * i + 1) * table->capacity / (2 * (uint64_t)capacity)];
    memory_free(MEMORY_PINNED, table->fingerprints);
    *table = (struct ghosts){.fingerprints = fingerprints, .capacity = capacity};
}

void usage_leave_ghost(const struct key *key)
{
    struct ghosts *table = &ghosts[key->shard->index];
    uint64_t wanted = MAX(LOAD_RELAXED(key_count) / shard_count, GHOSTS_MIN);
    if (table->capacity > 2 * wanted ||
        (table->added++ >= table->capacity / 2 && table->capacity < wanted - wanted / 4))
        resize_ghosts(table, (uint32_t)MIN(wanted, MAX(2 * table->capacity, GHOSTS_MIN)));
    if (table->fingerprints)
        table->fingerprints[ghost_index(table, key->hash)] = fingerprint_of(key->hash);
}

static bool has_ghost(const struct key *key)
{
    const struct ghosts *table = &ghosts[key->shard->index];
    return table->fingerprints &&
           table->fingerprints[ghost_index(table, key->hash)] == fingerprint_of(key->hash);
}

void usage_set_key_count(uint64_t count)
{
    STORE_RELAXED(key_count, count);
}

static unsigned initial_usage(const struct item *item, const struct key *key, enum policy policy)
{
    int64_t limit = eviction_limit_bytes() - overhead_withheld_bytes();
    if (limit <= 0 || memory_used(MEMORY_DATA) <= limit - limit / FULL_SHARE ||
        (policy_is_volatile(policy) && !item_deadline_ms(item)))
        return 0;
    return has_ghost(key) ? 1 : add_probationer(key) ? USAGE_ON_PROBATION : 0;
}

void usage_start(struct item *item, const struct key *key)
{
    enum policy policy = policy_now();
    if (!policy_tracks_usage(policy))
        return;
    item_set_field(item, ITEM_USAGE_SHIFT, ITEM_USAGE_MASK,
                   key->item ? usage_of(key->item) : initial_usage(item, key, policy));
}

static void detach(void)
{
    while (queue.count)
        take_oldest();
}

static void stop(void)
{
    for (unsigned i = 0; i < shard_count; i++) {
        memory_free(MEMORY_PINNED, ghosts[i].fingerprints);
        ghosts[i] = (struct ghosts){0};
    }
    key_count = 0;
}
MODULE(eviction, .detach = detach, .stop = stop)
