/* Items are made a group at a time, with no lock held, while their buckets are prefetched. */
#include "core/durability/snapshot/filler.h"

#include "core/base/hash.h"
#include "core/durability/rdb/value.h"
#include "core/runtime/core.h"
#include "core/runtime/module.h"
#include "core/runtime/task.h"
#include "core/store/keyspace/lockset.h"

enum { GROUP_ITEMS = 32, GROUP_BYTES = 16 * 1024 };

struct made {
    struct item *item;
    uint64_t hash;
    const struct batch_entry *entry;
};

static _Thread_local struct {
    struct batch *batch;
    const struct batch_entry *next, *end;
    struct made group[GROUP_ITEMS];
    unsigned made_count;
    uint64_t loaded_keys, dead_keys;
    struct rdb_scratch name;
} filler;

static struct bytes operands_of(const struct batch_entry *entry)
{
    return (struct bytes){filler.batch->text.data + entry->at, entry->length};
}

static void fail_at(const struct batch_entry *entry, const char *cause)
{
    struct buffer text = {0};
    rdb_name_key(operands_of(entry), &text);
    buffer_printf(&text, "%s", cause);
    loader_fail_at(filler.batch->offset + entry->at - 1, buffer_string(&text));
    buffer_free(&text);
}

static void make_item(const struct batch_entry *entry)
{
    if (entry->times.deadline_ms && entry->times.deadline_ms < this_core.unix_ms &&
        !filler.batch->keeps_expired_keys) {
        filler.dead_keys++;
        return;
    }
    struct rdb_input input = rdb_input_of(operands_of(entry));
    struct bytes name = rdb_take_string(&input, &filler.name);
    uint64_t hash = hash_bytes(name);
    const struct partition *partition = shard_partition(shard_of(hash), entry->db);
    if (partition)
        keymap_prefetch_bucket(&partition->table, (uint32_t)hash);
    struct item *item = rdb_take_item(&input, entry->code, name, &entry->times);
    if (likely(item))
        filler.group[filler.made_count++] =
            (struct made){.item = item, .hash = hash, .entry = entry};
    else if (input.fault)
        fail_at(entry, input.fault);
}

/* False if its shard is busy. */
static bool store(const struct made *made)
{
    struct key key;
    key_locate(&key, made->entry->db, item_key(made->item), made->hash);
    if (!shard_try_lock(key.shard))
        return false;
    key_look_up(&key, shard_held(key.shard));
    const char *fault = NULL;
    if (unlikely(key.item)) {
        item_free(made->item);
        fault = "the key comes twice";
    } else if (unlikely(!rdb_store_item(&key, made->item))) {
        fault = rdb_has_no_memory;
    }
    shard_unlock(key.shard);
    filler.loaded_keys++;
    if (unlikely(fault))
        fail_at(made->entry, fault);
    return true;
}

static void drop_batch(void)
{
    while (filler.made_count)
        item_free(filler.group[--filler.made_count].item);
    if (filler.batch)
        loader_return_batch(filler.batch, filler.loaded_keys, filler.dead_keys);
    buffer_free(&filler.name.expanded);
    filler.batch = NULL;
    filler.loaded_keys = filler.dead_keys = 0;
}

static bool has_batch(void)
{
    if (filler.batch && ((filler.next == filler.end && !filler.made_count) || loader_has_failed()))
        drop_batch();
    if (!filler.batch && (filler.batch = loader_take_batch())) {
        filler.next = (const void *)buffer_bytes(&filler.batch->entries).data;
        filler.end = filler.next + filler.batch->entries.length / sizeof *filler.next;
    }
    return filler.batch;
}

static uint64_t fill(void)
{
    while (has_batch()) {
        for (size_t bytes = 0, count = filler.made_count;
             filler.next < filler.end && count < GROUP_ITEMS && bytes < GROUP_BYTES; count++) {
            bytes += filler.next->length;
            make_item(filler.next++);
        }
        unsigned count = filler.made_count;
        filler.made_count = 0;
        for (unsigned i = 0; i < count; i++)
            if (unlikely(!store(&filler.group[i])))
                filler.group[filler.made_count++] = filler.group[i];
        if (count && filler.made_count == count)
            return this_core.now_ns + TASK_RETRY_NS;
        if (longest_slice_is_over())
            return TASK_AGAIN;
    }
    return NEVER_NS;
}
TASK(TASK_LOAD, .run = fill)

void filler_wake(void)
{
    task_wake_everywhere(TASK_LOAD);
}

MODULE(loader, .detach = drop_batch)
