/* A journal: the log records of all cores as one stream of RESP commands, in an order that
 * reproduces the keyspace, with SELECT and MULTI/EXEC added. A place in it is a byte offset.
 *
 * While its shards are still locked, a record is appended, or staged (core/store/journal/stages.h)
 * for whoever next asks for the end. So with all shards locked, journal_end is the exact place of
 * the keyspace's state. Readers go at their own pace and take no lock within a block; a block is
 * freed once every reader has passed it and it is older than the backlog.
 *
 * Replicas and the append-only file have a journal each, since the first also carries heartbeats,
 * and on a replica is a copy of the primary's. Any thread may call anything here, but a reader is
 * used by one thread at a time. */
#pragma once

#include <urcu/list.h>

#include "core/base/bytes.h"

struct journal;
extern struct journal *const replica_journal, *const disk_journal;

/* Whether the keyspace's changes are appended. Starts off; switch it on with all shards locked. */
void journal_follow_changes(struct journal *journal, bool on);
/* Bytes as they are, such as a heartbeat, or the stream of this server's own primary. */
void journal_append(struct journal *journal, struct bytes encoded);

uint64_t journal_end(const struct journal *journal);
/* The oldest offset that is still held. */
uint64_t journal_start(struct journal *journal);
/* Where the last record that a command committed on this core ends; 0 if there is none. */
uint64_t journal_end_of_own_writes(const struct journal *journal);
/* How much this thread has logged. Unlike the offsets above, it is cheap enough for each write. */
uint64_t journal_own_bytes(void);

/* How much to keep for readers yet to come; at first, nothing. */
void journal_set_backlog(struct journal *journal, uint64_t bytes);
/* Forgets all, and goes on from that offset. Open readers are lost. */
void journal_restart(struct journal *journal, uint64_t offset);
/* Makes the next record name its database, and returns the offset where it will start at the
 * earliest: a place from which a reader needs no context. */
uint64_t journal_mark(struct journal *journal);

struct journal_block;

struct journal_reader {
    /* Optional; see journal_sleep. It runs on any thread with the journal locked, so it only does
     * such things as task_wake. */
    void (*wake)(struct journal_reader *reader);
    /* Active expiry waits while the reader is further behind than this, unless it has stopped
     * moving; 0 for never. */
    uint64_t pace_bytes;
    uint64_t offset; /* of the next byte to be read; the journal's to change */

    /* The rest is the journal's. */
    struct journal *journal; /* NULL unless it is open */
    struct journal_block *block;
    struct cds_list_head in_journal;
    uint64_t seen_offset, seen_ns;
    bool is_asleep, is_lost;
};

/* False if that offset is not within journal_start .. journal_end, or memory has run out. */
MUST_CHECK bool journal_open(struct journal *journal, struct journal_reader *reader,
                             uint64_t offset);
/* Takes a reader that is not open, too. There is no `wake` afterwards. */
void journal_close(struct journal_reader *reader);

/* Some of what is unread, which may end within a command; empty if the rest is only staged, or
 * there is none. It is valid until the reader's next peek, or its close. */
struct bytes journal_peek(struct journal_reader *reader);
/* At most as much as was last peeked. */
void journal_advance(struct journal_reader *reader, size_t length);
/* Without what is staged. */
uint64_t journal_lag(const struct journal_reader *reader);

/* Asks for one `wake` when there is more to read, or the reader is lost. False if it is so now. */
MUST_CHECK bool journal_sleep(struct journal_reader *reader);

/* The stream has a gap, from journal_restart or because memory ran out, and this reader gets
 * nothing more. The offsets skip one at a gap, so nobody can resume across it. */
static inline bool journal_is_lost(const struct journal_reader *reader)
{
    return LOAD_ACQUIRE(reader->is_lost);
}
