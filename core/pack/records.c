#include "core/pack/records.h"

#include "core/heap/blocks.h"

enum { BUCKETS_PER_STEP = 32 };

void records_move_buckets(struct dict *dict)
{
    dict->buckets = blocks_move(dict->buckets);
    dict->old_buckets = blocks_move(dict->old_buckets);
}

uint32_t records_move_some(struct records *records, uint32_t cursor, record_mover *move,
                           void *context)
{
    struct dict_node *chains[BUCKETS_PER_STEP];
    size_t count = 0;
    records_move_buckets(&records->dict);
    do {
        cursor = dict_scan(&records->dict, cursor, &chains[count]);
        __builtin_prefetch(chains[count]);
    } while (++count < BUCKETS_PER_STEP && cursor);
    /* A node from each chain in turn, so that the cache misses overlap. */
    for (size_t left = 0; count > 0; count = left, left = 0) {
        for (size_t i = 0; i < count; i++) {
            struct dict_node *node = chains[i];
            if (!node)
                continue;
            __builtin_prefetch(chains[left++] = node->next);
            move(node, context);
        }
    }
    return cursor;
}
