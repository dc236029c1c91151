/* The cores' half of the loader: they turn batches of records into keys. Within
 * core/durability/snapshot. */
#pragma once

#include "core/durability/rdb/reader.h"

struct batch_entry {
    size_t at, length; /* of the key's name and value, in `text` */
    struct item_times times;
    uint32_t db, code;
};

struct batch {
    struct batch *next;
    struct buffer text, entries;
    uint64_t offset; /* of `text`, in the stream */
    bool keeps_expired_keys;
};

/* From any thread: there are batches to take. */
void filler_wake(void);

/* What the cores ask of the loader. A batch that was taken is given back, finished or not. */
struct batch *loader_take_batch(void);
void loader_return_batch(struct batch *batch, uint64_t loaded_keys, uint64_t dead_keys);
void loader_fail_at(uint64_t offset, const char *cause);
bool loader_has_failed(void);
