/* The payloads of DUMP and FUNCTION DUMP: RDB content, then its version (2 bytes) and a CRC-64. */
#pragma once

#include "core/base/buffer.h"
#include "core/store/keyspace/item.h"

/* Fills an empty buffer with the item's payload, as RESTORE takes it. Needs the shard's lock. Soft
 * times follow the value, where Redis does not look. */
void payload_of_item(struct buffer *out, const struct item *item);
void payload_seal(struct buffer *out, unsigned version);

/* False if the version or the checksum is wrong. */
MUST_CHECK bool payload_open(struct bytes payload, struct bytes *content, unsigned *version);
/* On a core. NULL with a `fault`, which is one of core/store/rdb/input.h's. */
MUST_CHECK struct item *payload_to_item(struct bytes content, unsigned version, struct bytes name,
                                        int64_t deadline_ms, const char **fault);
