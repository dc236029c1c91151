#include "core/store/eviction/usage.h"

#include "core/runtime/core.h"
#include "core/runtime/module.h"
#include "core/store/eviction/eviction.h"
#include "core/store/eviction/overhead.h"

enum {
    PROBATION_SHARE = 10, /* one key in so many */
    FULL_SHARE = 128,     /* memory counts as full within one part in so many of the limit */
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
    unsigned taken, added; /* within those two blocks */
    uint64_t count;
} queue;

/* Each shard's fingerprints of keys evicted from probation, under its lock; a newer one overwrites
 * an older. The table grows with the evictions, so its memory never sets off a wave of them. */
static struct ghosts {
    uint16_t *prints;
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
        take_oldest(); /* nobody is evicting; the hand will see to that key */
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

static uint16_t print_of(uint32_t hash)
{
    return (uint16_t)hash | 1;
}

static size_t place_among(const struct ghosts *table, uint32_t hash)
{
    return (uint64_t)hash * table->capacity >> 32;
}

/* Evicting one key at a time would wait for two cache misses each. */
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
    uint16_t *prints = memory_zalloc(MEMORY_PINNED, capacity * sizeof *prints);
    if (!prints)
        return;
    /* Places follow the order of the hashes, so the old table need only be stretched. */
    for (uint64_t i = 0; table->prints && i < capacity; i++)
        prints[i] = table->prints[(2 * i + 1) * table->capacity / (2 * (uint64_t)capacity)];
    memory_free(MEMORY_PINNED, table->prints);
    *table = (struct ghosts){.prints = prints, .capacity = capacity};
}

void usage_leave_ghost(const struct key *key)
{
    struct ghosts *table = &ghosts[key->shard->index];
    uint64_t wanted = MAX(LOAD_RELAXED(key_count) / shard_count, GHOSTS_MIN);
    if (table->capacity > 2 * wanted ||
        (table->added++ >= table->capacity / 2 && table->capacity < wanted - wanted / 4))
        resize_ghosts(table, (uint32_t)MIN(wanted, MAX(2 * table->capacity, GHOSTS_MIN)));
    if (table->prints)
        table->prints[place_among(table, key->hash)] = print_of(key->hash);
}

static bool has_ghost(const struct key *key)
{
    const struct ghosts *table = &ghosts[key->shard->index];
    return table->prints && table->prints[place_among(table, key->hash)] == print_of(key->hash);
}

void usage_set_key_count(uint64_t count)
{
    STORE_RELAXED(key_count, count);
}

static unsigned first_heat(const struct item *item, const struct key *key, enum policy policy)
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
                   key->item ? usage_of(key->item) : first_heat(item, key, policy));
}

static void detach(void)
{
    while (queue.count)
        take_oldest();
}

static void stop(void)
{
    for (unsigned i = 0; i < shard_count; i++) {
        memory_free(MEMORY_PINNED, ghosts[i].prints);
        ghosts[i] = (struct ghosts){0};
    }
    key_count = 0;
}
MODULE(eviction, .detach = detach, .stop = stop)
