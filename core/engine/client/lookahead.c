#include "core/engine/client/lookahead.h"

#include "core/base/hash.h"
#include "core/base/prefetch.h"
#include "core/runtime/core.h"
#include "core/store/pack/collection_prefetch.h"

void lookahead_clear(struct lookahead *ahead)
{
    ahead->count = ahead->near_count = ahead->next_count = 0;
}

struct hinting {
    struct lookahead *ahead;
    const struct command *command;
    size_t argc;
    const struct bytes *argv;
    uint64_t *hashes;
    unsigned db;
};

/* The arity may not fit. */
static inline const struct bytes *member_of(const struct hinting *hinting)
{
    int at = hinting->command->member_at;
    size_t index = (size_t)at + (at < 0 ? hinting->argc : 0);
    return unlikely(at) && index < hinting->argc ? &hinting->argv[index] : NULL;
}

static inline void hint_key(size_t index, enum key_use use, void *context)
{
    (void)use;
    const struct hinting *hinting = context;
    struct lookahead *ahead = hinting->ahead;
    if (ahead->count == LOOKAHEAD_SLOTS_MAX)
        return;
    uint64_t hash = hinting->hashes[index] = hash_bytes(hinting->argv[index]);
    const struct shard *shard = shard_of(hash);
    const struct partition *partition = shard_partition(shard, hinting->db);
    if (!partition)
        return;
    struct probe home = hinting->command->flags & CMD_WRITE
                            ? keymap_prefetch_bucket_for_write(&partition->table, (uint32_t)hash)
                            : keymap_prefetch_bucket(&partition->table, (uint32_t)hash);
    const struct directory *directory = LOAD_RELAXED(partition->table.directory);
    if (home.buckets)
        ahead->hints[ahead->count++] = (struct hint){.probe = home,
                                                     .shard = shard,
                                                     .partition = partition,
                                                     .command = hinting->command,
                                                     .member = member_of(hinting),
                                                     .directory = directory,
                                                     .item = NULL,
                                                     .hash = (uint32_t)hash};
}

void lookahead_add(struct lookahead *ahead, const struct command *command, size_t argc,
                   const struct bytes *argv, uint64_t *hashes, unsigned db)
{
    struct hinting hinting = {
        .ahead = ahead, .command = command, .argc = argc, .argv = argv, .hashes = hashes, .db = db};
    if (likely(command && command->only_key_at && command->only_key_at < argc))
        hint_key(command->only_key_at, KEY_PEEK, &hinting);
    else if (command_is_runnable(command, argc))
        command_visit_keys(command, argc, argv, hint_key, &hinting);
}

/* Keys that lie beyond their home bucket take further rounds. */
HOT_PATH void lookahead_fetch_items(struct lookahead *ahead)
{
    enum { ROUNDS_MAX = 4 };
    struct collection_prefetch collections[LOOKAHEAD_SLOTS_MAX];
    struct hint *overflowed[LOOKAHEAD_SLOTS_MAX];
    size_t collection_count = 0;
    for (unsigned round = 0, count = ahead->count; count && round < ROUNDS_MAX; round++) {
        unsigned left = 0;
        for (unsigned i = 0; i < count; i++) {
            struct hint *hint = round ? overflowed[i] : &ahead->hints[i];
            const struct item *item = hint->item = keymap_prefetch_item(&hint->probe, hint->hash);
            if (!item) {
                overflowed[left] = hint;
                left += hint->probe.buckets != NULL;
                continue;
            }
            __builtin_prefetch((const char *)item + CACHE_LINE - 1);
            if (unlikely(hint->command->categories & ACL_COLLECTIONS))
                collections[collection_count++] = (struct collection_prefetch){
                    .next = item, .member = hint->member ? *hint->member : (struct bytes){0}};
        }
        count = left;
    }
    for (size_t i = 0; i < collection_count; i++)
        collections[i].next = item_prefetch_object(collections[i].next);
    if (collection_count > 0)
        collections_prefetch(collections, collection_count);
}

static inline void fetch_again(const struct hint *hint)
{
    __builtin_prefetch(&hint->shard->sequence);
    __builtin_prefetch(&hint->partition->table.directory);
    __builtin_prefetch(hint->directory);
    if (!hint->item)
        return;
    keymap_prefetch_probe(hint->probe);
    __builtin_prefetch(hint->item);
    __builtin_prefetch((const char *)hint->item + CACHE_LINE - 1);
}

static inline void claim_shard(const struct hint *hint)
{
    const struct command *command = hint->command;
    if (core_count == 1 || command->flags & CMD_LOCK_FREE)
        return;
    prefetch_for_write(&hint->shard->sequence);
    if (command->flags & CMD_READONLY)
        return;
    prefetch_for_write(&hint->partition->table.count);
    if (!hint->item || command->keys[0].use & KEY_DELETE)
        keymap_prefetch_segment_for_write(&hint->partition->table, hint->hash);
}

void lookahead_approach(struct lookahead *ahead, unsigned near, unsigned next)
{
    for (; ahead->near_count < near; ahead->near_count++) {
        claim_shard(&ahead->hints[ahead->near_count]);
        fetch_again(&ahead->hints[ahead->near_count]);
    }
    for (; core_count > 1 && ahead->next_count < next; ahead->next_count++) {
        const struct hint *hint = &ahead->hints[ahead->next_count];
        if (!hint->item && hint->command->flags & CMD_WRITE)
            wheel_prefetch_for_write(&hint->partition->wheel);
    }
}
