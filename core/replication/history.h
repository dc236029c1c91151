/* The history that the keyspace is a state of: its name, and the stream of changes in
 * replica_journal, whose offsets are those of the protocol.
 *
 * A primary writes its own history, from its first replica on. A replica copies its primary's byte
 * for byte, so that it can serve replicas itself, and go on under a new name once it is promoted.
 * Any thread may call these, but only core 0 changes whose history it is. */
#pragma once

#include "core/journal/journal.h"

enum { HISTORY_ID_LENGTH = 40 };

struct history {
    char id[HISTORY_ID_LENGTH + 1];
    char former_id[HISTORY_ID_LENGTH + 1];
    int64_t former_end; /* the last offset that the two names share; -1 if there is no other */
    uint64_t end;
    uint64_t era; /* rises with each new name; a replica of an earlier era has to ask again */
    unsigned db;  /* that a copied stream has selected at its end */
    bool is_own;
    bool is_kept; /* whether the stream leads to the keyspace; if not, nobody can resume it */
};

struct history history_now(void);
uint64_t history_era(void);
/* Random, as names are. */
void history_draw_id(char id[static HISTORY_ID_LENGTH + 1]);

/* ---- With all shards locked, or before the cores run. */

/* The server becomes a primary, or a replica. */
void history_set_own(bool is_own);
/* For a snapshot that a replica will go on from: opens the reader here, if `now->is_kept`. */
MUST_CHECK bool history_open_at_end(struct journal_reader *reader, struct history *now);

/* Starts an empty one. A primary needs all shards locked. */
void history_forget(void);
/* False unless the stream of that name is still held from that offset on. */
MUST_CHECK bool history_open_at(struct bytes id, uint64_t offset, struct journal_reader *reader,
                                struct history *now);

/* ---- For a replica. */

/* The keyspace is now the state of that history at that offset. */
void history_adopt(struct bytes id, uint64_t offset, unsigned db);
/* The primary goes on under that name, which may be the same. */
void history_rename(struct bytes id);
/* What has been applied. False, and all is forgotten, if the stream has been left with a gap. */
MUST_CHECK bool history_extend(struct bytes applied, unsigned db);

/* ---- For a primary; they do nothing on a replica. */

void history_ping(void);
/* Has the replicas say how far they are, once they have reached that offset. */
void history_request_acks(uint64_t offset);
/* The end, but for such a request, which is not acknowledged itself. */
uint64_t history_end_to_acknowledge(void);
