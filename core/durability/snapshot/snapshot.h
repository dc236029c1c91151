/* A snapshot: the keyspace at one instant, as a stream of RDB bytes, made without a fork.
 *
 * The cut takes all locks for a moment and turns the epoch (core/store/keyspace/change.h). Each
 * core then walks its own shards in slices, and whoever is about to change an item that has not
 * been written yet writes it first. The walk pauses while the sink has a few megabytes unread; if
 * the changes alone fill the buffer, writers wait. So a sink that has stopped reading must be
 * closed.
 *
 * One snapshot runs at a time, and others wait their turn. None is cut while the keyspace is being
 * loaded. Any thread may use a sink, but only one at a time. */
#pragma once

#include <urcu/list.h>

#include "core/base/buffer.h"

struct chunk;

struct snapshot_sink {
    /* Optional. Runs on a core with all shards locked: the moment for journal_mark and
     * journal_open. It may add fields to the snapshot with rdb_put_auxiliary. */
    void (*cut)(struct snapshot_sink *sink, struct buffer *fields);
    /* Runs once after snapshot_read has said SNAPSHOT_WAITING, on any thread. Neither callback may
     * call the functions below. */
    void (*wake)(struct snapshot_sink *sink);
    bool is_urgent; /* it goes first, and a running snapshot is failed for it */

    /* The rest is the snapshot's. */
    uint64_t length, checksum; /* of what has been read, without the checksum itself */
    const char *failure;
    bool is_queued, is_complete;
    struct cds_list_head in_queue;
    struct chunk *chunk; /* the one being read, from `position` on */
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
/* With SNAPSHOT_MORE it gives up to 256 KiB, which are valid until the sink's next call. */
enum snapshot_status snapshot_read(struct snapshot_sink *sink, struct bytes *data);
/* Ends every request, at whatever stage. No callback runs afterwards. */
void snapshot_close(struct snapshot_sink *sink);

/* Has that function add fields to every snapshot, after the sink's own `cut`. Call it at load. */
void snapshot_set_annotator(void (*annotate)(struct buffer *fields));

/* False while writers should wait. */
bool snapshot_has_room(void);
