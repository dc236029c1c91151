#include <isa-l/crc64.h>

#include "core/store/rdb/format.h"

/* isa-l inverts the sum on the way in and out; Redis does not. Its own choice of code assumes that
 * every CPU with SSE4.2 has carry-less multiplication. */
uint64_t rdb_checksum(uint64_t so_far, struct bytes more)
{
    typeof(&crc64_jones_refl) sum =
        __builtin_cpu_supports("pclmul") ? crc64_jones_refl : crc64_jones_refl_base;
    return ~sum(~so_far, (const unsigned char *)more.data, more.length);
}
