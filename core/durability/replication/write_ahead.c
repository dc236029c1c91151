#include "core/durability/replication/write_ahead.h"

#include "core/durability/aof/aof.h"
#include "core/durability/replication/failover.h"
#include "core/durability/replication/role.h"
#include "core/durability/storage/held.h"
#include "core/store/journal/journal.h"

/* A failover does not wait for the file, because a hanging disk may be the reason for it. */
static bool applies(void)
{
    return aof_is_wanted() && !role_is_replica() && !failover_is_running();
}

/* A record reaches disk_journal first, so in this order `next_disk_end` covers `next_end`. */
void write_ahead_note_ends(struct write_ahead *state)
{
    state->next_end = journal_end(replica_journal);
    state->next_disk_end = journal_end(disk_journal);
}

bool write_ahead_allows_snapshot(const struct write_ahead *state)
{
    return !applies() || held_may_replicate(state->next_disk_end);
}

size_t write_ahead_allows(struct write_ahead *state, uint64_t offset, size_t length)
{
    if (!applies())
        return length;
    if (state->next_end <= offset)
        write_ahead_note_ends(state);
    if (state->safe_end <= offset && held_may_replicate(state->next_disk_end))
        state->safe_end = state->next_end;
    return state->safe_end > offset ? MIN(length, state->safe_end - offset) : 0;
}
