/* Writes RDB records to a buffer. A value other than a string is written by the codec of its type
 * (core/store/rdb/codec.h). Collections use the plain encodings, which every Redis and Valkey can
 * load, and which can be written a few elements at a time. */
#pragma once

#include "core/store/keyspace/item.h"
#include "core/store/rdb/codec.h"

/* Whether the setting rdbcompression is on. */
bool rdb_compresses(void);

void rdb_format_header(char header[static RDB_HEADER_BYTES + 1], unsigned version);

void rdb_put_auxiliary(struct buffer *out, const char *name, struct bytes value);
/* Writes nothing unless the times include a soft TTL. */
void rdb_put_soft_times(struct buffer *out, const struct item_times *times);

/* ---- The functions below need the item's shard to be locked. */

/* Returns the lowest RDB version that can hold the item. */
unsigned rdb_version_for(const struct item *item);
void rdb_put_type(const struct rdb_writer *writer, const struct item *item);
/* Writes the part of a key's record that precedes its value. */
void rdb_put_key(const struct rdb_writer *writer, const struct item *item);
void rdb_put_value(const struct rdb_writer *writer, const struct item *item);

/* Writes about `budget` more elements of a value that is not a string, and returns true after the
 * last one. The cursor starts as all zero, and the value must not change between calls. */
bool rdb_put_elements(const struct rdb_writer *writer, const struct item *item,
                      struct rdb_cursor *cursor, size_t budget);
/* A string counts as one element. */
size_t rdb_element_count(const struct item *item);
