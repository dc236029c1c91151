/* Writes RDB records to a buffer. Collections go in the plain encodings, which every Redis and
 * Valkey loads, and which can be written a few elements at a time. */
#pragma once

#include "core/base/buffer.h"
#include "core/store/keyspace/item.h"
#include "core/store/rdb/format.h"

struct rdb_writer {
    struct buffer *out;
    bool may_compress;
};

/* Whether rdbcompression is on. */
bool rdb_compresses(void);

void rdb_format_header(char header[static RDB_HEADER_BYTES + 1], unsigned version);

void rdb_put_byte(struct buffer *out, unsigned byte);
void rdb_put_length(struct buffer *out, uint64_t length);
/* The lowest `size` bytes, little-endian. */
void rdb_put_fixed(struct buffer *out, uint64_t value, size_t size);
void rdb_put_string(const struct rdb_writer *writer, struct bytes text);
void rdb_put_auxiliary(struct buffer *out, const char *name, struct bytes value);
/* Nothing, unless the item has a soft TTL. */
void rdb_put_soft_times(struct buffer *out, const struct item_times *times);

/* ---- The rest needs the item's shard locked. */

/* The version that its record needs. */
unsigned rdb_version_for(const struct item *item);
void rdb_put_type(const struct rdb_writer *writer, const struct item *item);
/* All of a key's record that precedes its value. */
void rdb_put_key(const struct rdb_writer *writer, const struct item *item);
void rdb_put_value(const struct rdb_writer *writer, const struct item *item);

/* For a collection that does not change in between: writes about `budget` more elements of its
 * value, and returns true after the last. The cursor starts as all zero. */
struct rdb_cursor {
    uint64_t position;
    bool has_begun;
};
bool rdb_put_elements(const struct rdb_writer *writer, const struct item *item,
                      struct rdb_cursor *cursor, size_t budget);
size_t rdb_element_count(const struct item *item);
