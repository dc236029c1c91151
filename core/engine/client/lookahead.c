#include "core/engine/client/lookahead.h"

#include "core/base/hash.h"
#include "core/base/prefetch.h"
#include "core/runtime/core.h"
#include "core/store/keyspace/value_type.h"
#include "core/store/pack/collection_prefetch.h"

void lookahead_clear(struct lookahead *ahead)
{
    ahead->count = ahead->near_count = ahead->next_count = 0;
}

struct request_keys {
    struct lookahead *ahead;
    const struct command *command;
    size_t argc;
    const struct bytes *argv;
    uint64_t *hashes;
    unsigned db;
};

/* Returns the argument that names a collection member, or NULL. The arity is not yet checked. */
static inline const struct bytes *member_of(const struct request_keys *request_keys)
{
    int at = request_keys->command->member_at;
    size_t index = (size_t)at + (at < 0 ? request_keys->argc : 0);
    return unlikely(at) && index < request_keys->argc ? &request_keys->argv[index] : NULL;
}

static inline void prefetch_key(size_t index, enum key_use use, void *context)
{
    (void)use;
    const struct request_keys *request_keys = context;
    struct lookahead *ahead = request_keys->ahead;
    if (ahead->count == LOOKAHEAD_SLOTS_MAX)
        return;
    uint64_t hash = request_keys->hashes[index] = hash_bytes(request_keys->argv[index]);
    const struct shard *shard = shard_of(hash);
    const struct partition *partition = shard_partition(shard, request_keys->db);
    if (!partition)
        return;
    struct probe home = request_keys->command->flags & CMD_WRITE
                            ? keymap_prefetch_bucket_for_write(&partition->table, (uint32_t)hash)
                            : keymap_prefetch_bucket(&partition->table, (uint32_t)hash);
    const struct directory *directory = LOAD_RELAXED(partition->table.directory);
    if (home.buckets)
        ahead->slots[ahead->count++] = (struct prefetch_slot){.probe = home,
                                                              .shard = shard,
                                                              .partition = partition,
                                                              .command = request_keys->command,
                                                              .member = member_of(request_keys),
                                                              .directory = directory,
                                                              .item = NULL,
                                                              .hash = (uint32_t)hash};
}

void lookahead_add(struct lookahead *ahead, const struct command *command, size_t argc,
                   const struct bytes *argv, uint64_t *hashes, unsigned db)
{
    struct request_keys request_keys = {
        .ahead = ahead, .command = command, .argc = argc, .argv = argv, .hashes = hashes, .db = db};
    if (likely(command && command->only_key_at && command->only_key_at < argc))
        prefetch_key(command->only_key_at, KEY_PEEK, &request_keys);
    else if (command_is_runnable(command, argc))
        command_visit_keys(command, argc, argv, prefetch_key, &request_keys);
}

/* Keys that have overflowed their home bucket need further rounds. */
HOT_PATH void lookahead_fetch_items(struct lookahead *ahead)
{
    enum { ROUNDS_MAX = 4 };
    struct collection_prefetch collections[LOOKAHEAD_SLOTS_MAX];
    struct prefetch_slot *overflowed[LOOKAHEAD_SLOTS_MAX];
    size_t collection_count = 0;
    uint64_t categories = 0;
    for (unsigned round = 0, count = ahead->count; count && round < ROUNDS_MAX; round++) {
        unsigned left = 0;
        for (unsigned i = 0; i < count; i++) {
            struct prefetch_slot *slot = round ? overflowed[i] : &ahead->slots[i];
            const struct item *item = slot->item = keymap_prefetch_item(&slot->probe, slot->hash);
            if (!item) {
                overflowed[left] = slot;
                left += slot->probe.buckets != NULL;
                continue;
            }
            __builtin_prefetch((const char *)item + CACHE_LINE - 1);
            if (unlikely(slot->command->categories & ACL_COLLECTIONS)) {
                categories |= slot->command->categories;
                collections[collection_count++] = (struct collection_prefetch){
                    .next = item, .member = slot->member ? *slot->member : (struct bytes){0}};
            }
        }
        count = left;
    }
    for (size_t i = 0; i < collection_count; i++)
        collections[i].next = item_prefetch_object(collections[i].next);
    if (collection_count == 0)
        return;
    if ((categories & ACL_COLLECTIONS) == ACL_STREAM)
        value_types[TYPE_STREAM]->prefetch(collections, collection_count);
    else
        collections_prefetch(collections, collection_count);
}

static inline void fetch_again(const struct prefetch_slot *slot)
{
    __builtin_prefetch(&slot->shard->sequence);
    __builtin_prefetch(&slot->partition->table.directory);
    __builtin_prefetch(slot->directory);
    if (!slot->item)
        return;
    keymap_prefetch_probe(slot->probe);
    __builtin_prefetch(slot->item);
    __builtin_prefetch((const char *)slot->item + CACHE_LINE - 1);
}

static inline void prefetch_shard_for_write(const struct prefetch_slot *slot)
{
    const struct command *command = slot->command;
    if (core_count == 1 || command->flags & CMD_LOCK_FREE)
        return;
    prefetch_for_write(&slot->shard->sequence);
    if (command->flags & CMD_READONLY)
        return;
    prefetch_for_write(&slot->partition->table.count);
    if (!slot->item || command->keys[0].use & KEY_DELETE)
        keymap_prefetch_segment_for_write(&slot->partition->table, slot->hash);
}

void lookahead_approach(struct lookahead *ahead, unsigned near, unsigned next)
{
    for (; ahead->near_count < near; ahead->near_count++) {
        prefetch_shard_for_write(&ahead->slots[ahead->near_count]);
        fetch_again(&ahead->slots[ahead->near_count]);
    }
    for (; core_count > 1 && ahead->next_count < next; ahead->next_count++) {
        const struct prefetch_slot *slot = &ahead->slots[ahead->next_count];
        if (!slot->item && slot->command->flags & CMD_WRITE)
            wheel_prefetch_for_write(&slot->partition->wheel);
    }
}
