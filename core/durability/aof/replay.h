/* Replays the commands of one part of the append-only file. The thread that reads the file
 * alternates with a core:
 *
 *     the reader adds bytes to `text`, and calls replay_frame
 *     a core calls replay_step until that returns NEVER_NS, and replay_end after the last bytes
 *
 * A transaction runs only once its EXEC has been read. Whatever is left in `text` at the end of the
 * file is a torn record. Every command has succeeded before, so an error means that the file is
 * corrupt. */
#pragma once

#include "core/base/resp_parser.h"
#include "core/engine/reply.h"
#include "core/store/keyspace/lockset.h"

/* To begin a replay, zero this struct and set `offset`. */
struct replay {
    struct buffer text;
    uint64_t offset;       /* the file offset of `text` */
    struct buffer failure; /* the error message, with its offset */
    bool has_failed;

    /* Positions in `text`: the end of the commands that have run, of those that may run because
     * they are not in an unfinished transaction, and of those that have been parsed. */
    size_t applied, whole, framed;
    bool is_in_transaction;
    struct parse_progress progress;
    struct buffer arguments;
    struct client *client;
    struct reply reply;
    struct lockset locks;
};

/* Finds the complete commands among the bytes that have been added to `text`. */
void replay_frame(struct replay *replay);
/* Runs commands for one time slice. Returns when to call it again, as a task does. */
uint64_t replay_step(struct replay *replay);
/* Frees everything except `text` and `failure`. Call this on the core that ran replay_step, or on
 * any thread once the cores have stopped. */
void replay_end(struct replay *replay);

/* Whether the calling thread is within replay_step. */
bool replay_is_running(void);
