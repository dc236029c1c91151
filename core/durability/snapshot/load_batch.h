/* The interface between the two halves of the loader. The feeder (loader.c) posts batches of RDB
 * records, and the cores (load_batch.c) turn them into keys. */
#pragma once

#include "core/durability/rdb/reader.h"

struct batch_entry {
    size_t at, length; /* the place of the key's name and value in `text` */
    struct item_times times;
    uint32_t db, code;
};

struct batch {
    struct batch *next;
    struct buffer text, entries;
    uint64_t offset; /* the offset of `text` in the RDB stream */
    bool keeps_expired_keys;
};

/* Tells the cores that there are batches to take. Any thread may call this. */
void loader_wake_cores(void);

/* The cores call the following functions of loader.c. They return every batch that they take,
 * whether or not they have finished it. */
struct batch *loader_take_batch(void);
void loader_return_batch(struct batch *batch, uint64_t loaded_keys, uint64_t expired_keys);
void loader_fail_at(uint64_t offset, const char *cause);
bool loader_has_failed(void);
