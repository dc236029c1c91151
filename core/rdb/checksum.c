#include <isa-l/crc64.h>

#include "core/rdb/format.h"

/* isa-l inverts the sum on the way in and out; Redis does not. */
uint64_t rdb_checksum(uint64_t so_far, struct bytes more)
{
    return ~crc64_jones_refl(~so_far, (const unsigned char *)more.data, more.length);
}
