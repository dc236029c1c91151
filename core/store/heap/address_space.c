#include "core/store/heap/address_space.h"

#include <inttypes.h>

#include "core/base/machine.h"
#include "core/runtime/core.h"

/* What the program maps after the plan is made: thread stacks, packet buffers and jemalloc's
 * metadata. */
#define PROGRAM_BYTES (128 * MIB)
#define PROGRAM_BYTES_PER_CORE (32 * MIB)
/* The arena's room for fragmentation is 1/16 of maxmemory, plus these. */
#define SLACK_BYTES (16 * MIB)
#define SLACK_BYTES_PER_CORE (12 * MIB)
enum { SLACK_SHARE = 16 };

static int64_t maxmemory_max = INT64_MAX;

bool address_space_check(int64_t maxmemory, struct buffer *error)
{
    if (maxmemory <= maxmemory_max)
        return true;
    buffer_printf(error,
                  "the process's limit on address space or data size (ulimit -v or -d) leaves room "
                  "for a maxmemory of at most %" PRId64 "mb",
                  (int64_t)(MAX(maxmemory_max, 0) / MIB));
    return false;
}

static void limit_maxmemory(int64_t room, int64_t slack)
{
    maxmemory_max = MIN(maxmemory_max, (room - slack) / (SLACK_SHARE + 1) * SLACK_SHARE);
}

bool address_space_plan(int64_t maxmemory, size_t *arena_bytes, struct buffer *error)
{
    /* Twice the machine's memory leaves room for swap, and for partly used pages. */
    int64_t wanted = 2 * machine_memory_bytes(), size = wanted;
    int64_t program = PROGRAM_BYTES + PROGRAM_BYTES_PER_CORE * core_count;
    int64_t slack = SLACK_BYTES + SLACK_BYTES_PER_CORE * core_count;
    int64_t addresses = machine_address_space_left_bytes() - program;
    maxmemory_max = INT64_MAX;
    int64_t room = MIN(addresses, machine_data_size_left_bytes() - program);
    if (room < wanted)
        limit_maxmemory(room, slack);
    if (!address_space_check(maxmemory, error))
        return false;
    /* Values of any size may fill maxmemory, so the arena and jemalloc get half each. */
    if (addresses / 2 < wanted) {
        int64_t usable = MIN(maxmemory, wanted), needed = usable + usable / SLACK_SHARE + slack;
        size = MIN(wanted, MAX(addresses / 2, needed));
        if (size < wanted)
            limit_maxmemory(size, slack);
        maxmemory_max = MAX(maxmemory_max, maxmemory);
    }
    *arena_bytes = (size_t)size;
    return true;
}
