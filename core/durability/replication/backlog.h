/* The history that the keyspace is a state of: its name, and the stream of changes in
 * replica_journal, whose offsets are those of the protocol.
 *
 * A primary writes its own history, from its first replica on. A replica copies its primary's byte
 * for byte, so that it can serve replicas itself, and go on under a new name once it is promoted.
 * Any thread may call these, but only core 0 changes whose history it is. */
#pragma once

#include "core/store/journal/journal.h"

enum { REPLICATION_ID_LENGTH = 40 };

struct backlog_state {
    char id[REPLICATION_ID_LENGTH + 1];
    char former_id[REPLICATION_ID_LENGTH + 1];
    int64_t former_end; /* the last offset that the two names share; -1 if there is no other */
    uint64_t end;
    uint64_t era; /* rises with each new name; a replica of an earlier era has to ask again */
    unsigned db;  /* that a copied stream has selected at its end */
    bool is_own;
    bool is_kept; /* whether the stream leads to the keyspace; if not, nobody can resume it */
};

struct backlog_state backlog_state(void);
uint64_t backlog_generation(void);
/* Random, as names are. */
void replication_id_generate(char id[static REPLICATION_ID_LENGTH + 1]);

/* ---- With all shards locked, or before the cores run. */

/* The server becomes a primary, or a replica. */
void backlog_set_own(bool is_own);
/* For a snapshot that a replica will go on from: opens the reader here, if `now->is_kept`. */
MUST_CHECK bool backlog_open_at_end(struct journal_reader *reader, struct backlog_state *now);

/* Starts an empty one. A primary needs all shards locked. */
void backlog_reset(void);
/* False unless the stream of that name is still held from that offset on. */
MUST_CHECK bool backlog_open_at(struct bytes id, uint64_t offset, struct journal_reader *reader,
                                struct backlog_state *now);

/* ---- For a replica. */

/* The keyspace is now the state of that history at that offset. */
void backlog_adopt(struct bytes id, uint64_t offset, unsigned db);
/* The primary goes on under that name, which may be the same. */
void backlog_change_id(struct bytes id);
/* What has been applied. False, and all is forgotten, if the stream has been left with a gap. */
MUST_CHECK bool backlog_append(struct bytes applied, unsigned db);

/* ---- For a primary; they do nothing on a replica. */

void backlog_ping(void);
/* Has the replicas say how far they are, once they have reached that offset. */
void backlog_request_acks(uint64_t offset);
/* The end, but for such a request, which is not acknowledged itself. */
uint64_t backlog_end_to_acknowledge(void);
