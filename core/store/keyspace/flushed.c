#include "core/store/keyspace/flushed.h"

#include "core/store/keyspace/change.h"
#include "core/store/keyspace/value_type.h"

enum { SAMPLE_KEYS = 8, SAMPLE_BUCKETS_MAX = 32 };

static int64_t total_bytes;

struct sample {
    size_t keys, bytes;
};

static void add_to_sample(struct item *item, void *context)
{
    struct sample *sample = context;
    sample->keys++;
    sample->bytes += item_memory(item) + item_object_memory(item);
}

static double estimate_bytes(const struct partition *partition)
{
    if (!partition)
        return 0;
    struct sample sample = {0};
    uint64_t cursor = 0;
    for (int i = 0; i < SAMPLE_BUCKETS_MAX && sample.keys < SAMPLE_KEYS && cursor < KEYMAP_END; i++)
        cursor = keymap_scan(&partition->table, cursor, add_to_sample, &sample);
    return (double)keymap_memory(&partition->table) +
           (double)partition->table.count * (double)sample.bytes / (double)MAX(sample.keys, 1);
}

static void discount(int64_t bytes)
{
    memory_count(MEMORY_DATA, -bytes);
    __atomic_fetch_add(&total_bytes, bytes, __ATOMIC_RELAXED);
}

void flushed_discount_held(int db)
{
    if (!change_is_preserving())
        return;
    double estimated = 1, used = (double)memory_used(MEMORY_DATA);
    for (unsigned each = 0; each < databases_used; each++)
        for (unsigned i = 0; i < shard_count; i++)
            estimated += estimate_bytes(shard_partition(&shards[i], each));
    for (unsigned each = 0; each < databases_used; each++) {
        for (unsigned i = 0; (db < 0 || each == (unsigned)db) && i < shard_count; i++) {
            struct partition *partition = shard_partition(&shards[i], each);
            if (partition && LOAD_RELAXED(partition->refcount) > 1) {
                partition->discounted_bytes =
                    (int64_t)(estimate_bytes(partition) / estimated * used);
                discount(partition->discounted_bytes);
            }
        }
    }
}

void flushed_recount(int64_t bytes)
{
    discount(-bytes);
}

int64_t flushed_bytes(void)
{
    return LOAD_RELAXED(total_bytes);
}
