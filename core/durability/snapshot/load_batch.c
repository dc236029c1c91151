/* Decodes batches of RDB records and inserts their keys, on every core. Items are built a group at
 * a time with no lock held, while their buckets are prefetched. */
#include "core/durability/snapshot/load_batch.h"

#include "core/base/hash.h"
#include "core/durability/rdb/value.h"
#include "core/runtime/core.h"
#include "core/runtime/module.h"
#include "core/runtime/task.h"
#include "core/store/keyspace/lockset.h"

enum { GROUP_ITEMS = 32, GROUP_BYTES = 16 * 1024 };

struct decoded {
    struct item *item;
    uint64_t hash;
    const struct batch_entry *entry;
};

static _Thread_local struct {
    struct batch *batch;
    const struct batch_entry *next, *end;
    struct decoded group[GROUP_ITEMS];
    unsigned decoded_count;
    uint64_t loaded_keys, expired_keys;
    struct rdb_scratch name;
} current;

static struct bytes operands_of(const struct batch_entry *entry)
{
    return (struct bytes){current.batch->text.data + entry->at, entry->length};
}

static void fail_at(const struct batch_entry *entry, const char *cause)
{
    struct buffer text = {0};
    rdb_name_key(operands_of(entry), &text);
    buffer_printf(&text, "%s", cause);
    loader_fail_at(current.batch->offset + entry->at - 1, buffer_string(&text));
    buffer_free(&text);
}

static void decode_item(const struct batch_entry *entry)
{
    if (entry->times.deadline_ms && entry->times.deadline_ms < this_core.unix_ms &&
        !current.batch->keeps_expired_keys) {
        current.expired_keys++;
        return;
    }
    struct rdb_input input = rdb_input_of(operands_of(entry));
    struct bytes name = rdb_take_string(&input, &current.name);
    uint64_t hash = hash_bytes(name);
    const struct partition *partition = shard_partition(shard_of(hash), entry->db);
    if (partition)
        keymap_prefetch_bucket(&partition->table, (uint32_t)hash);
    struct item *item = rdb_take_item(&input, entry->code, name, &entry->times);
    if (likely(item))
        current.group[current.decoded_count++] =
            (struct decoded){.item = item, .hash = hash, .entry = entry};
    else if (input.fault)
        fail_at(entry, input.fault);
}

/* Inserts the item. Returns false, having done nothing, if its shard is locked. */
static bool store(const struct decoded *decoded)
{
    struct key key;
    key_locate(&key, decoded->entry->db, item_key(decoded->item), decoded->hash);
    if (!shard_try_lock(key.shard))
        return false;
    key_look_up(&key, shard_locked_read(key.shard));
    const char *fault = NULL;
    if (unlikely(key.item)) {
        item_free(decoded->item);
        fault = "the key occurs twice";
    } else if (unlikely(!rdb_store_item(&key, decoded->item))) {
        fault = rdb_has_no_memory;
    }
    shard_unlock(key.shard);
    current.loaded_keys++;
    if (unlikely(fault))
        fail_at(decoded->entry, fault);
    return true;
}

static void drop_batch(void)
{
    while (current.decoded_count)
        item_free(current.group[--current.decoded_count].item);
    if (current.batch)
        loader_return_batch(current.batch, current.loaded_keys, current.expired_keys);
    buffer_free(&current.name.expanded);
    current.batch = NULL;
    current.loaded_keys = current.expired_keys = 0;
}

static bool has_batch(void)
{
    if (current.batch &&
        ((current.next == current.end && !current.decoded_count) || loader_has_failed()))
        drop_batch();
    if (!current.batch && (current.batch = loader_take_batch())) {
        current.next = (const void *)buffer_bytes(&current.batch->entries).data;
        current.end = current.next + current.batch->entries.length / sizeof *current.next;
    }
    return current.batch;
}

static uint64_t load_batches(void)
{
    while (has_batch()) {
        for (size_t bytes = 0, count = current.decoded_count;
             current.next < current.end && count < GROUP_ITEMS && bytes < GROUP_BYTES; count++) {
            bytes += current.next->length;
            decode_item(current.next++);
        }
        unsigned count = current.decoded_count;
        current.decoded_count = 0;
        for (unsigned i = 0; i < count; i++)
            if (unlikely(!store(&current.group[i])))
                current.group[current.decoded_count++] = current.group[i];
        if (count && current.decoded_count == count)
            return this_core.now_ns + TASK_RETRY_NS;
        if (longest_slice_is_over())
            return TASK_AGAIN;
    }
    return NEVER_NS;
}
TASK(TASK_LOAD, .run = load_batches)

void loader_wake_cores(void)
{
    task_wake_everywhere(TASK_LOAD);
}

MODULE(loader, .detach = drop_batch)
