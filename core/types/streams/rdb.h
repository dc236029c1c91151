/* The RDB encodings of a stream, which rdb.c saves and rdb_load.c loads. Each extends the last.
 *
 *     RDB_STREAM     Redis 5     nodes, length, last ID, groups with their PELs and consumers
 *     RDB_STREAM_2   Redis 7.0   first ID, greatest deleted ID, entries added; entries read
 *     RDB_STREAM_3   Redis 7.2   when each consumer was last active
 *     RDB_STREAM_4   Redis 8.6   idempotent IDs, with their limits and counters
 *     RDB_STREAM_5   Redis 8.8   each group's released entries, in order
 *
 * A node is its first ID and a listpack:
 *
 *     live count   deleted count   field count   name ...   0   entry ...
 *     entry:   flags   ms   sequence   [field count]   strings   the number of elements before this
 *
 * An entry's ID is relative to the node's. A raw ID is 16 big-endian bytes; any other is two
 * lengths. */
#pragma once

#include "core/store/rdb/codec.h"

enum { RAW_ID_BYTES = 16, ENTRY_HEAD_ELEMENTS = 3 };

void *xstream_rdb_decode(struct rdb_decoder *decoder);
