/* A snapshot is the keyspace at one instant, the snapshot point, as a stream of RDB bytes. It is
 * made without a fork. Its consumer, such as a file or a replica, is called a sink.
 *
 * At the snapshot point, core 0 briefly locks all shards and flips the epoch
 * (core/store/keyspace/change.h). Each core then walks its own shards in time slices, and a command
 * that is about to change an item that has not been written yet writes it first. The walk pauses
 * while the sink has a few megabytes unread. If the changed items alone fill the buffer, writers
 * wait, so a sink that has stopped reading must be closed.
 *
 * One snapshot runs at a time, and the others are queued. None begins while the keyspace is being
 * loaded. Any thread may use a sink, but only one thread at a time. */
#pragma once

#include <urcu/list.h>

#include "core/base/buffer.h"

struct chunk;

struct snapshot_sink {
    /* Optional. Runs on core 0 with all shards locked, which is the moment for journal_mark and
     * journal_open. It may add fields to the snapshot with rdb_put_auxiliary. */
    void (*on_snapshot_point)(struct snapshot_sink *sink, struct buffer *fields);
    /* Runs once, on any thread, after snapshot_read has returned SNAPSHOT_WAITING. Neither callback
     * may call the functions below. */
    void (*wake)(struct snapshot_sink *sink);
    bool is_urgent; /* an urgent sink jumps the queue and fails the running snapshot */

    /* Only snapshot.c writes the remaining fields. */
    uint64_t length, checksum; /* of the bytes read so far, excluding the trailing checksum */
    const char *failure;
    bool is_queued, is_complete;
    struct cds_list_head in_queue;
    struct chunk *chunk; /* the chunk being read, from `position` on */
    size_t position;
    unsigned db;
    char end[1 + sizeof(uint64_t)];
};

enum snapshot_status {
    SNAPSHOT_MORE,
    SNAPSHOT_WAITING,
    SNAPSHOT_COMPLETE,
    SNAPSHOT_FAILED, /* `failure` says why */
};

void snapshot_request(struct snapshot_sink *sink);
/* With SNAPSHOT_MORE, `data` is set to at most 256 KiB, which are valid until the sink's next
 * call. */
enum snapshot_status snapshot_read(struct snapshot_sink *sink, struct bytes *data);
/* Ends a request at any stage; every request must be closed. No callback runs afterwards. */
void snapshot_close(struct snapshot_sink *sink);

/* Registers the function that adds auxiliary fields to every snapshot, after the sink's own
 * `on_snapshot_point`. Call this from AT_LOAD. */
void snapshot_set_annotator(void (*annotate)(struct buffer *fields));

/* Returns false while the snapshot's buffer is so full that writers should wait. */
bool snapshot_has_room(void);
