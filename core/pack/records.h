/* What the large forms of hashes and sets share: a dict of MEMORY_DATA records, with a count of
 * their bytes, that is freed in slices. */
#pragma once

#include "core/base/dict.h"

struct records {
    struct dict dict;
    size_t bytes; /* kept by the owner */
    uint32_t free_cursor;
};

static inline size_t records_memory(const struct records *records)
{
    return records->bytes + dict_memory(&records->dict);
}

/* Gives the record's place in the dict to its successor, if it has one (core/heap/blocks.h). */
typedef void record_mover(struct dict_node *node, void *context);
/* As a value type's `move_parts`. */
uint32_t records_move_some(struct records *records, uint32_t cursor, record_mover *move,
                           void *context);
void records_move_buckets(struct dict *dict);

/* Frees about `budget` records, and is true once all are gone. Nothing else may follow. */
static inline bool records_free_step(struct records *records, size_t budget,
                                     void *(*block_of)(struct dict_node *node))
{
    for (size_t done = 0; done < budget; done++) {
        struct dict_node *node, *next;
        records->free_cursor = dict_scan(&records->dict, records->free_cursor, &node);
        for (; node; node = next, done++) {
            next = node->next;
            memory_free(MEMORY_DATA, block_of(node));
        }
        if (records->free_cursor == 0) {
            dict_clear(&records->dict);
            return true;
        }
    }
    return false;
}
