#include "core/durability/replication/sync_buffer.h"

#include "core/base/machine.h"
#include "core/runtime/module.h"

enum { SHARE_OF_MACHINE = 8 };

static uint64_t full_bytes;

bool sync_buffer_is_full(const struct buffer_chain *buffer)
{
    return buffer->length >= full_bytes;
}

static bool start(struct buffer *error)
{
    (void)error;
    full_bytes = (uint64_t)MIN(GIB, (int64_t)machine_memory_bytes() / SHARE_OF_MACHINE);
    return true;
}
MODULE(sync_buffer, .start = start)
