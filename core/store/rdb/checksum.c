/* The CRC-64 of RDB files and DUMP payloads. */
#include <isa-l/crc64.h>

#include "core/store/rdb/format.h"

/* isa-l inverts the CRC on input and output, and Redis does not. The implementation is chosen here
 * because isa-l's dispatch assumes that every CPU with SSE4.2 has carry-less multiplication. */
uint64_t rdb_checksum(uint64_t so_far, struct bytes more)
{
    typeof(&crc64_jones_refl) sum =
        __builtin_cpu_supports("pclmul") ? crc64_jones_refl : crc64_jones_refl_base;
    return ~sum(~so_far, (const unsigned char *)more.data, more.length);
}
