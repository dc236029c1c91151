/* The file `replication.state` in `dir`, in which a primary that has a backlog records its
 * replication ID. After a restart, the primary uses it to recognise replicas that have newer data
 * than its own files (recovery.h). A background I/O thread keeps the file up to date, and removes
 * it when the server becomes a replica or drops its backlog. */
#pragma once

#include "core/durability/replication/backlog.h"

/* What a primary knew of its replication stream before the restart. */
struct previous_run {
    char id[REPLICATION_ID_LENGTH + 1], former_id[REPLICATION_ID_LENGTH + 1];
    int64_t former_end;
    /* The last offset of a run that was shut down. After a crash it is up to a second old if the
     * append-only file was on, and otherwise of any age. */
    int64_t end;
    bool is_saved; /* the run was shut down, and no key had changed since its last snapshot */
    bool has_aof;  /* the append-only file was being written, and is about to be loaded */
};

/* Returns NULL if this server's files have all that it acknowledged before the restart, if an
 * operator has replaced them after a shutdown, or if it had no replicas. */
const struct previous_run *state_file_previous_run(void);

/* Makes the thread compare the file with the backlog. Any thread may call this. */
void state_file_update(void);
/* Call this when a replica is about to learn the replication ID. */
void state_file_note_replica(void);
