/* A key in hand, and all that can be done to it. These keep the table, the expires table and the
 * counts in step, and need the shard's lock. Commands find keys through core/engine/command/call.h,
 * which also deals with dead ones. */
#pragma once

#include "core/store/keyspace/keymap_batch.h"
#include "core/store/keyspace/shard.h"

struct key {
    struct bytes name;
    struct item *item; /* NULL if there is no such key */
    struct shard *shard;
    uint32_t hash;
    unsigned db;
    struct keymap_spot spot;
    bool is_new; /* it has a new item, whose deadline no rule has seen yet */
};

/* `hash` is hash_bytes of the name. This needs no lock, and finds no item. */
static inline void key_locate(struct key *key, unsigned db, struct bytes name, uint64_t hash)
{
    *key = (struct key){
        .name = name, .item = NULL, .shard = shard_of(hash), .hash = (uint32_t)hash, .db = db};
}

/* Gives the key a new string, or a new object. On failure nothing has changed, and the object is
 * still the caller's. `times` may be NULL for none. */
MUST_CHECK bool key_put_string(struct key *key, struct bytes value, const struct item_times *times);
MUST_CHECK bool key_put_object(struct key *key, enum item_type type, void *object,
                               const struct item_times *times);

/* These find an item whether it is dead or alive. The first needs no lock, and only reads. */
void key_peek(struct key *key, struct seqlock_read guard);
void key_look_up(struct key *key, struct seqlock_read guard);
void key_find(struct key *key, unsigned db, struct bytes name);
/* For an item that a walk has come upon. The name lasts as long as the command or step. */
void key_of_item(struct key *key, struct shard *shard, unsigned db, struct item *item);

/* Makes `item`, which may be NULL from a failed allocation, the key's, and frees any that it had.
 * On failure nothing has changed, and `item` is freed but for its object. */
MUST_CHECK bool key_put(struct key *key, struct item *item);
/* The same for what item_new_string has made, all of which is freed on failure. */
MUST_CHECK bool key_put_new(struct key *key, struct item *item);
/* Makes the table ready for the key, so that a command on many keys can fail before the first. */
MUST_CHECK bool key_reserve(const struct key *key);
void key_remove(struct key *key);
/* The same for a key whose object a clone has taken over. */
void key_remove_keeping_object(struct key *key);

MUST_CHECK bool key_set_times(struct key *key, const struct item_times *times);
/* 0 for none. The other times stay. */
MUST_CHECK bool key_set_deadline(struct key *key, int64_t deadline_ms);
/* Moves the item to a new slot, unchanged. */
MUST_CHECK bool key_relocate(struct key *key);

/* Has the expires table look at the key no later than that. */
void key_schedule(const struct key *key, int64_t deadline_ms);
/* The key's hash has got its first field with a deadline, or has lost its last. */
void key_note_timed_hash(const struct key *key, bool is_timed);

/* The server's own removals: they count, announce and log themselves. */
void key_expire(struct key *key);
void key_evict(struct key *key);
/* key_expire for keys that are past their own deadlines. It treats the leads as keymap_batch_remove
 * does, and their items stay readable until the step ends. */
enum { KEY_EXPIRE_MAX = 16 };
size_t key_expire_all(struct shard *shard, unsigned db, struct keymap_lookup *leads, size_t count);
