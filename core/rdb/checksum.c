#include <isa-l/crc64.h>

#include "core/rdb/format.h"

/* isa-l inverts the sum on the way in and out; Redis does not. */
uint64_t rdb_checksum(uint64_t so_far, struct bytes more)
{
    return ~crc64_jones_refl(~so_far, (const unsigned char *)more.data, more.length);
}

/* The sum is linear: it changes by the sum of the files' difference, which is mostly zeros. */
uint64_t rdb_checksum_with_header(uint64_t checksum, uint64_t length, const char *old_header,
                                  const char *new_header)
{
    static const char zeros[16 * KIB];
    uint64_t change = rdb_checksum(0, (struct bytes){old_header, RDB_HEADER_BYTES}) ^
                      rdb_checksum(0, (struct bytes){new_header, RDB_HEADER_BYTES});
    for (uint64_t at = RDB_HEADER_BYTES; at < length; at += sizeof zeros)
        change = rdb_checksum(change, (struct bytes){zeros, MIN(sizeof zeros, length - at)});
    return checksum ^ change;
}
