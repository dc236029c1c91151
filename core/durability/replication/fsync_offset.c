#include "core/durability/replication/fsync_offset.h"

#include "core/durability/aof/aof.h"
#include "core/durability/aof/appender.h"
#include "core/durability/replication/backlog.h"
#include "core/durability/replication/role.h"
#include "core/durability/replication/wait.h"
#include "core/runtime/task.h"

enum { UNSYNCED_MAX = 128 }; /* a full list replaces its last entry */

/* The acknowledgements that the file has not caught up with, oldest first. */
static struct {
    uint64_t offset, disk_offset;
} unsynced[UNSYNCED_MAX];
static size_t unsynced_count;
static int64_t synced_offset = -1;
static uint64_t generation;

bool fsync_offset_has_advanced(void)
{
    return unsynced_count && appender_has_synced(unsynced[0].disk_offset);
}

int64_t fsync_offset_update(uint64_t offset)
{
    if (generation != backlog_generation() || !aof_is_wanted()) {
        generation = backlog_generation();
        unsynced_count = 0;
        synced_offset = -1;
    }
    if (!aof_is_wanted())
        return -1;
    unsynced_count = MIN(unsynced_count + 1, UNSYNCED_MAX);
    unsynced[unsynced_count - 1].offset = offset;
    unsynced[unsynced_count - 1].disk_offset = journal_end(disk_journal);
    while (fsync_offset_has_advanced()) {
        synced_offset = (int64_t)unsynced[0].offset;
        memmove(unsynced, unsynced + 1, --unsynced_count * sizeof *unsynced);
    }
    return synced_offset;
}

static void on_sync(void)
{
    wait_note_sync();
    if (role_is_replica())
        task_wake(TASK_REPLICATION_ROLE, 0);
}

AT_LOAD(register_sync_listener)
{
    appender_set_sync_listener(on_sync);
}
