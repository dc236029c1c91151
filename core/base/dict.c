#include "core/base/dict.h"

#include "core/base/hash.h"

enum {
    BITS_MIN = 2,
    BITS_MAX = 31,
    MOVES_PER_CHANGE = 16, /* enough to finish a shrink before the next is due */
    SPARSE_RATIO = 8,
};

static uint32_t index_of(uint32_t hash, unsigned bits)
{
    return hash >> (32 - bits);
}

static bool is_in_old(const struct dict *dict, uint32_t hash)
{
    return dict->old_buckets && hash >= dict->moved_below;
}

static struct dict_node **bucket_of(const struct dict *dict, uint32_t hash)
{
    return is_in_old(dict, hash) ? &dict->old_buckets[index_of(hash, dict->old_bits)]
                                 : &dict->buckets[index_of(hash, dict->bits)];
}

static void push(struct dict_node **bucket, struct dict_node *node)
{
    node->next = *bucket;
    *bucket = node;
}

/* MOVES_PER_CHANGE is even, so the two halves of a merging bucket always move together. */
static void continue_resize(struct dict *dict)
{
    for (int i = 0; i < MOVES_PER_CHANGE && dict->old_buckets; i++) {
        struct dict_node *node = *bucket_of(dict, dict->moved_below), *next;
        for (; node; node = next) {
            next = node->next;
            push(&dict->buckets[index_of(node->hash, dict->bits)], node);
        }
        dict->moved_below += 1U << (32 - dict->old_bits);
        if (dict->moved_below == 0) {
            memory_free(dict->kind, dict->old_buckets);
            dict->old_buckets = NULL;
        }
    }
}

/* If the new buckets cannot be allocated, the dict continues at its present size. */
static void begin_resize(struct dict *dict, unsigned bits)
{
    struct dict_node **buckets = memory_zalloc(dict->kind, sizeof(void *) << bits);
    if (!buckets)
        return;
    dict->old_buckets = dict->buckets;
    dict->old_bits = dict->bits;
    dict->buckets = buckets;
    dict->bits = (uint8_t)bits;
}

static void resize_if_needed(struct dict *dict)
{
    uint32_t size = 1U << dict->bits;
    if (!dict->old_buckets && dict->count > size && dict->bits < BITS_MAX)
        begin_resize(dict, dict->bits + 1U);
    else if (!dict->old_buckets && dict->count < size / SPARSE_RATIO)
        begin_resize(dict, dict->bits - 1U);
    continue_resize(dict);
}

void *dict_record_new(enum memory_kind kind, size_t record_size, struct bytes key)
{
    char *record = memory_alloc(kind, record_size + key.length);
    if (!record)
        return NULL;
    memset(record, 0, record_size);
    memcpy(record + record_size, key.data, key.length);
    ((struct dict_node *)(void *)(record + record_size))[-1].key_length = (uint32_t)key.length;
    return record;
}

struct dict_node *dict_find(const struct dict *dict, struct bytes key)
{
    if (dict->count == 0)
        return NULL;
    uint32_t hash = (uint32_t)hash_bytes(key);
    struct dict_node *node = *bucket_of(dict, hash);
    while (node && (node->hash != hash || !bytes_equal(dict_key(node), key)))
        node = node->next;
    return node;
}

bool dict_add(struct dict *dict, struct dict_node *node)
{
    if (!dict->buckets)
        begin_resize(dict, BITS_MIN);
    if (!dict->buckets || dict->count == UINT32_MAX)
        return false;
    node->hash = (uint32_t)hash_bytes(dict_key(node));
    push(bucket_of(dict, node->hash), node);
    dict->count++;
    resize_if_needed(dict);
    return true;
}

void dict_remove(struct dict *dict, struct dict_node *node)
{
    struct dict_node **link = bucket_of(dict, node->hash);
    while (*link != node)
        link = &(*link)->next;
    *link = node->next;
    if (--dict->count == 0)
        dict_clear(dict);
    else
        resize_if_needed(dict);
}

uint32_t dict_scan(const struct dict *dict, uint32_t cursor, struct dict_node **chain)
{
    *chain = dict->count ? *bucket_of(dict, cursor) : NULL;
    if (dict->count == 0)
        return 0;
    unsigned bits = is_in_old(dict, cursor) ? dict->old_bits : dict->bits;
    return (cursor | UINT32_MAX >> bits) + 1;
}

void dict_clear(struct dict *dict)
{
    memory_free(dict->kind, dict->buckets);
    memory_free(dict->kind, dict->old_buckets);
    *dict = (struct dict){.kind = dict->kind};
}
