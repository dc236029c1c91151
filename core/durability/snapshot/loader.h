/* The loader: takes a stream of RDB bytes, and fills the keyspace from it.
 *
 * Whoever feeds it only cuts the stream into records and checks its sum. Batches of records go to
 * all the cores, which decode and insert them in slices. There is one load at a time, fed by one
 * thread, which may be a core:
 *
 *     loading_begin; empty the keyspace and the function libraries
 *     loader_begin
 *     until loader_state is LOADER_DONE or LOADER_FAILED:
 *         if it is LOADER_HUNGRY, loader_feed, or loader_end_input if there is no more
 *         if it is LOADER_BUSY, wait for `wake`
 *     loader_end; loading_end
 *
 * After a failure the keyspace holds part of the data. Nothing is logged or announced. */
#pragma once

#include "core/base/bytes.h"

struct loader_options {
    /* For a replica, and for the start of a log, which may extend a deadline later on. */
    bool keeps_expired_keys;
    /* Once after loader_state has said LOADER_BUSY, on any thread; it may not call the loader. */
    void (*wake)(void *context);
    void *context;
};

enum loader_state { LOADER_HUNGRY, LOADER_BUSY, LOADER_DONE, LOADER_FAILED };

void loader_begin(const struct loader_options *options);
enum loader_state loader_state(void);
/* Returns how many of the bytes belong to the snapshot: all, unless it ends or fails within them.
 * It takes them when it is busy, too, but then its memory is not bounded. */
size_t loader_feed(struct bytes data);
/* Fails the load, unless the snapshot's end has been fed. This is also how to give up. */
void loader_end_input(void);
/* With the offset, the key if there is one, and the cause. Valid until loader_end. */
const char *loader_failure(void);
/* Once it is done or has failed; or once the cores have stopped. */
void loader_end(void);

/* Has that function told of the auxiliary fields of every snapshot, on the feeder's thread. Call
 * it at load. */
void loader_set_field_listener(void (*listen)(struct bytes name, struct bytes value));
