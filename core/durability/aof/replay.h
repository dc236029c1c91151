/* Runs the commands of one part of the append-only file. Its reader and a core take turns:
 *
 *     the reader adds bytes to `text`, and calls replay_frame
 *     a core calls replay_step until that returns NEVER_NS, and replay_end after the last turn
 *
 * A transaction runs only once its EXEC has been read. Whatever is left in `text` at the end of the
 * file is a torn record. Every command has succeeded before, so an error means damage. */
#pragma once

#include "core/base/resp_parser.h"
#include "core/engine/reply.h"
#include "core/store/keyspace/lockset.h"

/* All zero but for `offset` is a new one. */
struct replay {
    struct buffer text;
    uint64_t offset;       /* of `text`, in the file */
    struct buffer failure; /* with the offset; not empty once it has failed */
    bool has_failed;

    /* Within `text`. What is whole ends outside any transaction. */
    size_t applied, whole, framed;
    bool is_in_transaction;
    struct parse_progress progress;
    struct buffer arguments;
    struct client *client;
    struct reply reply;
    struct lockset locks;
};

void replay_frame(struct replay *replay);
/* Returns when to go on, as a task does. */
uint64_t replay_step(struct replay *replay);
/* Frees all but `text` and `failure`. On the same core, or once the cores have stopped. */
void replay_end(struct replay *replay);

/* Whether the calling thread is within replay_step. */
bool replay_is_running(void);
